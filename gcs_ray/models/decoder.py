"""Any torch module, made ready for recovery: a frozen copy that maps (B, k) to (B, n)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from gcs_ray.contracts.prior import Prior, PriorInfo
from gcs_ray.models.convolutional import ConvolutionalDecoder
from gcs_ray.models.copies import copy_of, frozen, unwrapped, usable_device
from gcs_ray.models.descriptions import as_trained, dense_info
from gcs_ray.models.mlp import MLP, Layers
from gcs_ray.models.probe import probe
from gcs_ray.models.recognise import as_mlp, guess_latent_shape
from gcs_ray.operators.matrices import multiply_each
from gcs_ray.runtime.errors import InputError, option, require_choice
from gcs_ray.runtime.precision import full_precision

PRECISIONS = {"float32": torch.float32, "float64": torch.float64}


@dataclass(frozen=True, eq=False)
class Decoder(Prior):
    """A torch module that is ready for recovery: a frozen copy, from flat latents (B, k) to flat signals (B, n).

    `gcs_ray.prepare` makes one, and a custom solver gets one as its first argument. It is a `Prior`, so it also has
    `shape`, `k`, `n`, `dtype` and `device`, and calling it decodes.

    Attributes:
        module: The copy, in eval mode. If the original was recognised as fully connected, this is an `MLP`.
        latent_shape: The shape in which the module takes one latent.
        returns: The shape in which the original returned one signal. `shape` may arrange it otherwise.
        encoder: The encoder of a `pretrained` network; otherwise None.

    Examples:
        >>> import torch
        >>> import gcs_ray
        >>> decoder = gcs_ray.prepare(torch.nn.ConvTranspose2d(5, 3, kernel_size=4))
        >>> decoder.latent_shape, decoder.shape, decoder(torch.zeros(2, 5)).shape
        ((5, 1, 1), (3, 4, 4), torch.Size([2, 48]))
    """

    module: nn.Module
    latent_shape: tuple[int, ...]
    returns: tuple[int, ...] = (-1,)
    encoder: nn.Module | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths from k to n if the module is fully connected, and otherwise empty."""
        return self.info.widths

    @property
    def stack(self) -> MLP | None:
        """The module, if it is a fully connected ReLU network with a linear, ReLU or sigmoid end; otherwise None."""
        return self.module if type(self.module) is MLP and self.info.is_relu_stack else None

    @property
    def layers(self) -> Layers:
        """The weights and activations. Only a fully connected decoder has them."""
        assert isinstance(self.module, MLP)
        return self.module

    @property
    def representative(self) -> "Decoder":
        """The decoder itself; or, if it `is_stacked`, one network of the same sizes that all batches share."""
        return self

    @property
    def is_stacked(self) -> bool:
        """Whether it holds a different network for each trial of a batch, as with `redraw = true`."""
        return self.representative is not self

    def for_trials(self, index: Tensor) -> Self:
        """The decoder itself; or, if it `is_stacked`, one with only the networks at these positions in its batch."""
        return self

    def decode(self, z: Tensor) -> Tensor:
        """Flat signals (B, n) with gradients, from flat latents (B, k) on any device and in any precision."""
        z = z.to(self.device, self.dtype)
        # A user's forward may work in place on its input, which is the solver's own latent.
        signals: Tensor = self.module(z if type(self.module) is MLP else z.reshape(-1, *self.latent_shape).clone())
        return signals.reshape(len(z), -1)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean (B, k) and the log-variance (B, k) of each image's latent, if the decoder has an `encoder`.

        The images (B, n) are flat, in double precision, and inverted if `info.is_inverted`.
        """
        assert self.encoder is not None
        moments = _row_by_row(self.encoder, images) if isinstance(self.encoder, MLP) else self.encoder(images)
        mean, log_variance = moments.chunk(2, -1)
        return mean.contiguous(), log_variance.contiguous()


def _row_by_row(network: MLP, inputs: Tensor) -> Tensor:
    """`network(inputs)` in double precision, with each row rounded the same in a batch of any size."""
    values = inputs[:, None]
    for weight, bias, name in network.layers():
        values = network.activate(name, multiply_each(values, weight.T) + (0 if bias is None else bias))
    return values[:, 0]


def dense_decoder(network: MLP, dtype: torch.dtype, device: torch.device) -> Decoder:
    """Wrap an MLP that is already frozen, on this device and in this precision."""
    info = dense_info(network.architecture, dtype == torch.float64)
    info = as_trained(info, network.header) if network.header else info
    return Decoder(info, dtype, device, network, network.latent_shape, network.widths[-1:])


def _sizes(argument: str, shape: Sequence[int] | int | None) -> tuple[int, ...]:
    sizes = (shape,) if isinstance(shape, int) else tuple(() if shape is None else shape)
    if not all(size == int(size) and size > 0 for size in sizes):
        raise InputError(f"{option(argument, list(sizes))} must list positive whole numbers")
    return tuple(map(int, sizes))


def _require_prepared_alike(
    decoder: Decoder,
    latent_shape: Sequence[int] | None,
    device: str | torch.device | None,
    precision: str,
    shape: Sequence[int] | None,
) -> None:
    """A decoder is not prepared twice, so an option that asks for something else would be ignored."""
    is_alike = {
        "latent_shape": _sizes("latent_shape", latent_shape) in ((), decoder.latent_shape),
        "device": device is None or usable_device(device).type == decoder.device.type,
        "precision": PRECISIONS.get(precision, decoder.dtype) == decoder.dtype,
        "shape": _sizes("shape", shape) in ((), decoder.shape),
    }
    if differing := [name for name in is_alike if not is_alike[name]]:
        raise InputError(f"the decoder was already prepared with another {differing[0]}; give the torch module itself")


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
    """Copy a torch module, check it, and make it ready for recovery. The original is left as it was.

    `recover` and the diagnostics do this at each call unless they are given the result, so prepare a decoder once if
    you use it many times.

    Args:
        module: A module from latents (B, ...) to real or complex signals (B, ...). A `Decoder` is returned as it is,
            if the other arguments agree with it.
        latent_shape: The shape of one latent. By default it is taken from the module's attribute of that name, or from
            a first layer that is linear or a transposed convolution.
        device: Where to compute. By default, where the module is.
        precision: `"float32"`, `"float64"` or `"auto"`. The last means float64 for a fully connected network or a
            module with float64 weights, and float32 for any other.
        shape: How the output forms an image, as in `(3, 32, 32)`. By default, as the module returns it.
        copy: With False the module itself may be changed and kept, which saves its memory.

    Returns:
        The frozen copy, in eval mode.

    Raises:
        InputError: If a shape does not fit or cannot be found, or if the module fails, passes no gradient, is random,
            or depends on the rest of its batch.

    Examples:
        >>> from torch import nn
        >>> import gcs_ray
        >>> decoder = gcs_ray.prepare(nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 64)), shape=(8, 8))
        >>> decoder.widths, decoder.shape, decoder.dtype
        ((4, 32, 64), (8, 8), torch.float64)
    """
    require_choice("precision", precision, ("auto", *PRECISIONS))
    if isinstance(module, Decoder):
        _require_prepared_alike(module, latent_shape, device, precision, shape)
        return module
    if not isinstance(module, nn.Module):
        raise InputError(f"the decoder must be a torch.nn.Module, not a {type(module).__name__}")
    module = unwrapped(module)
    tensors = [*module.parameters(), *module.buffers()]
    device = usable_device(device or (tensors[0].device if tensors else "cpu"))
    stored_dtype = next((t.dtype.to_real() for t in tensors if t.is_floating_point() or t.is_complex()), None)
    automatic = torch.float64 if type(module) is MLP or stored_dtype == torch.float64 else torch.float32
    dtype = PRECISIONS.get(precision, automatic)
    # Only the copy is used from here on, because in train mode even reading a weight updates its spectral norm.
    module = frozen(copy_of(module, device) if copy and type(module) is not MLP else module, device, dtype)
    latent_shape = _sizes("latent_shape", latent_shape) or guess_latent_shape(module)

    if type(module) is MLP:
        if math.prod(latent_shape) != module.widths[0]:
            raise InputError(
                f"{option('latent_shape', list(latent_shape))} does not fit a latent of {module.widths[0]} entries"
            )
        decoder = dense_decoder(module, dtype, device)
    elif mlp := as_mlp(module, latent_shape):
        dtype = PRECISIONS.get(precision, torch.float64)
        decoder = replace(dense_decoder(mlp.frozen(device, dtype), dtype, device), returns=mlp.signal_shape)
    else:
        signals = probe(module, latent_shape, device, dtype)
        found = tuple(signals.shape[1:])
        info = PriorInfo(found, math.prod(latent_shape), signals.is_complex(), dtype == torch.float64)
        if isinstance(module, ConvolutionalDecoder) and module.header:
            info = as_trained(replace(info, shape=module.architecture.shape), module.header)
        decoder = Decoder(info, dtype, device, module, latent_shape, found)
    shape = _sizes("shape", shape) or decoder.shape
    if math.prod(shape) != decoder.n:
        raise InputError(
            f"{option('shape', list(shape))} does not fit the decoder's output of shape {list(decoder.shape)}"
        )
    return replace(decoder, info=replace(decoder.info, shape=shape), latent_shape=latent_shape)
