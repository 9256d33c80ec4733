"""A diffusers model by its `id`, for images in [0, 1]; or the user's own denoiser, `module(x, sigma)`.

If the `id` names an autoencoder, the prior is its decoder.
"""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.inputs import DiffusersInput
from gcs_ray.core.lazy import torch
from gcs_ray.core.limits import TRIAL_BYTES
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.data.diffusers_model import AUTOENCODER, configuration
from gcs_ray.priors import networks
from gcs_ray.priors._decoder_network import Sizes
from gcs_ray.priors._user_module import UserModuleNetwork

# A pass with gradients keeps about this many bytes for each pixel and each channel of the first block.
_BYTES_KEPT = 160
# That many channels are assumed of the user's own denoiser.
_USUAL_CHANNELS = 32


def _activation_bytes(shape: tuple[int, ...], channels: int) -> int:
    return min(_BYTES_KEPT * channels * math.prod(shape[-2:]), TRIAL_BYTES // 2)


def _reduction(config: dict[str, Any]) -> int:
    """By how much the model's blocks shrink each side of an image."""
    return 1 << (len(config["block_out_channels"]) - 1)


class DiffusionNetwork(UserModuleNetwork):
    id: DiffusersInput | None = None
    shape: Sizes | None = None
    range: Annotated[tuple[float, ...], Field(min_length=2, max_length=2)] | None = None
    complex: bool | None = None
    precision: Literal["float32", "float64"] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.id, self.factory, self.module)) != 1:
            raise InputError(
                'give one of id, as in "google/ddpm-cifar10-32"; factory, as in "models.py:Denoiser"; or from Python '
                "a module"
            )
        own = [name for name in ("args", "weights", "weights_key", "range", "complex") if getattr(self, name)]
        if self.id and own:
            raise InputError(
                f"{option(own[0])} is for a denoiser of your own. A diffusers model takes images in [0, 1]"
            )
        if not self.id and not self.shape:
            raise InputError(f"give the shape of one signal, as in {option('shape', [3, 32, 32])}")
        if self.range and self.range[0] >= self.range[1]:
            raise InputError(f"range = {list(self.range)} must rise, from the signals' least value to their largest")
        return self

    def default_label(self) -> str:
        return Path(self.id.path or "").name if self.id else super().default_label()

    def _image_shape(self, config: dict[str, Any], channels: int) -> tuple[int, ...]:
        size = config.get("sample_size")
        if not (self.shape or size):
            raise InputError(f"the model does not state its images' size; give {option('shape', [channels, 64, 64])}")
        shape = self.shape or (channels, *(size if isinstance(size, list) else (size, size)))
        shape = (1, *shape) if len(shape) == 2 else shape
        if len(shape) != 3 or shape[0] != channels or any(side % _reduction(config) for side in shape[1:]):
            raise InputError(
                f"{option('shape', list(shape))} must be [{channels}, height, width], with sides that are multiples "
                f"of {_reduction(config)}"
            )
        return shape

    def _latent_shape(self, config: dict[str, Any], shape: tuple[int, ...]) -> tuple[int, ...]:
        return config["latent_channels"], *(side // _reduction(config) for side in shape[1:])

    def _info(self) -> PriorInfo:
        info = PriorInfo((), 0, bool(self.complex), self.precision == "float64", trained_on="other", role="denoiser")
        if not self.id:
            assert self.shape
            low, high = self.range or (0.0, 1.0)
            info = replace(info, shape=self.shape, activation_bytes=_activation_bytes(self.shape, _USUAL_CHANNELS))
            return replace(info, value_range=(low, high), is_signed=(low, high) == (-1, 1) and not self.complex)
        config = configuration(self.id.value)
        is_autoencoder = config["_class_name"] == AUTOENCODER
        shape = self._image_shape(config, config["out_channels" if is_autoencoder else "in_channels"])
        kept = _activation_bytes(shape, config["block_out_channels"][0])
        info = replace(info, shape=shape, activation_bytes=kept, value_range=(0.0, 1.0), has_unit_scale=True)
        if not is_autoencoder:
            return info
        # The decoder's first and last convolutions, its middle block, and its others.
        depth = len(config["block_out_channels"]) + 3
        return replace(info, k=math.prod(self._latent_shape(config, shape)), role="decoder", module_depth=depth)

    def describe(self) -> PriorInfo:
        return self._info() if self.id else self.build(Keys.of(0)).info

    def build(self, keys: Keys) -> Prior:
        info, device = self._info(), keys.device
        dtype = torch.float64 if info.is_double else torch.float32
        if not self.id:
            return networks.own_denoiser(self.filled_module(keys), info, dtype, device)
        if not info.k:
            return networks.load_unet(self.id.value, info, dtype, device)
        latent_shape = self._latent_shape(configuration(self.id.value), info.shape)
        return networks.load_autoencoder(self.id.value, info, latent_shape, dtype, device)
