"""Any torch module, made ready for recovery: a frozen copy that maps (B, k) to (B, n)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from gcs_ray.core.errors import InputError, option, require_choice
from gcs_ray.core.precision import full_precision
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.operators.matrices import multiply_each
from gcs_ray.priors._decoder_network import as_trained, dense_info
from gcs_ray.priors.networks.copies import copy_of, frozen, unwrapped, usable_device
from gcs_ray.priors.networks.mlp import MLP, Layers
from gcs_ray.priors.networks.probe import probe
from gcs_ray.priors.networks.recognise import as_mlp, guess_latent_shape

PRECISIONS = {"float32": torch.float32, "float64": torch.float64}


@dataclass(frozen=True, eq=False)
class Decoder(Prior):
    """A latent prior. `returns` is the shape of one signal as the user's module gave it."""

    module: nn.Module
    latent_shape: tuple[int, ...]
    returns: tuple[int, ...] = (-1,)
    encoder: MLP | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        """From k to n if the module is fully connected, and otherwise empty."""
        return self.info.widths

    @property
    def stack(self) -> MLP | None:
        """The module, if it is a plain ReLU stack with a linear, ReLU or sigmoid end."""
        return self.module if type(self.module) is MLP and self.info.is_relu_stack else None

    @property
    def layers(self) -> Layers:
        """Of a fully connected decoder."""
        assert isinstance(self.module, MLP)
        return self.module

    @property
    def representative(self) -> "Decoder":
        """Itself; or for stacked networks, one like them that outlasts their batch."""
        return self

    @property
    def is_stacked(self) -> bool:
        """Whether it holds a network for each trial of a batch."""
        return self.representative is not self

    def for_trials(self, index: Tensor) -> Self:
        """The decoder of some trials of its batch."""
        return self

    def decode(self, z: Tensor) -> Tensor:
        z = z.to(self.device, self.dtype)
        # A user's forward may work in place on its input, which is the solver's own latent.
        signals: Tensor = self.module(z if type(self.module) is MLP else z.reshape(-1, *self.latent_shape).clone())
        return signals.reshape(len(z), -1)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log-variance for flat images, in double precision and rounded alike in any batch."""
        assert self.encoder
        values = images[:, None]
        for weight, bias, name in self.encoder.layers():
            values = self.encoder.activate(name, multiply_each(values, weight.T) + (0 if bias is None else bias))
        mean, log_variance = values[:, 0].chunk(2, -1)
        return mean.contiguous(), log_variance.contiguous()


def dense_decoder(network: MLP, dtype: torch.dtype, device: torch.device) -> Decoder:
    """For a network that is frozen, and on this device in this precision already."""
    info = dense_info(network.architecture, dtype == torch.float64)
    info = as_trained(info, network.header) if network.header else info
    return Decoder(info, dtype, device, network, network.latent_shape, network.widths[-1:])


def _sizes(argument: str, shape: Sequence[int] | int | None) -> tuple[int, ...]:
    sizes = (shape,) if isinstance(shape, int) else tuple(() if shape is None else shape)
    if not all(size == int(size) and size > 0 for size in sizes):
        raise InputError(f"{option(argument, list(sizes))} must list positive whole numbers")
    return tuple(map(int, sizes))


@torch.inference_mode(False)
@full_precision()
def prepare(
    module: nn.Module | Decoder,
    latent_shape: Sequence[int] | None = None,
    *,
    device: str | torch.device | None = None,
    precision: str = "auto",
    shape: Sequence[int] | None = None,
    copy: bool = True,
) -> Decoder:
    """Copy `module` in eval mode, leaving the original as it was.

    `device` defaults to the module's. Under `precision="auto"` fully connected networks and float64 modules
    run in float64 and others in float32. `shape` arranges a flat output as an image. Without `copy`, the module
    itself may be changed and kept, which saves its memory.
    """
    if isinstance(module, Decoder):
        return module
    if not isinstance(module, nn.Module):
        raise InputError(f"the decoder must be a torch.nn.Module, not a {type(module).__name__}")
    require_choice("precision", precision, ("auto", *PRECISIONS))
    module = unwrapped(module)
    tensors = [*module.parameters(), *module.buffers()]
    device = usable_device(device or (tensors[0].device if tensors else "cpu"))
    first = next((t.dtype.to_real() for t in tensors if t.is_floating_point() or t.is_complex()), None)
    own = torch.float64 if type(module) is MLP or first == torch.float64 else torch.float32
    dtype = PRECISIONS.get(precision, own)
    # From here on only the copy is touched: in train mode, even reading a weight can step its spectral norm.
    module = frozen(copy_of(module, device) if copy and type(module) is not MLP else module, device, dtype)
    latent_shape = _sizes("latent_shape", latent_shape) or guess_latent_shape(module)

    if type(module) is MLP:
        if math.prod(latent_shape) != module.widths[0]:
            raise InputError(
                f"{option('latent_shape', list(latent_shape))} does not fit a latent of {module.widths[0]} entries"
            )
        decoder = dense_decoder(module, dtype, device)
    elif stack := as_mlp(module, latent_shape):
        dtype = PRECISIONS.get(precision, torch.float64)
        decoder = replace(dense_decoder(stack.frozen(device, dtype), dtype, device), returns=stack.signal_shape)
    else:
        signals = probe(module, latent_shape, device, dtype)
        found = tuple(signals.shape[1:])
        info = PriorInfo(found, math.prod(latent_shape), signals.is_complex(), dtype == torch.float64)
        decoder = Decoder(info, dtype, device, module, latent_shape, found)
    shape = _sizes("shape", shape) or decoder.shape
    if math.prod(shape) != decoder.n:
        raise InputError(
            f"{option('shape', list(shape))} does not fit the decoder's output of shape {list(decoder.shape)}"
        )
    return replace(decoder, info=replace(decoder.info, shape=shape), latent_shape=latent_shape)
