"""A faster copy of a convolutional decoder, for a solver's steps. True signals and results come from the original."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from gcs_ray.models.copies import copy_of
from gcs_ray.models.decoder import Decoder
from gcs_ray.randomness.draws import Keys

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d


class _FromOnePixel(nn.ConvTranspose2d):
    """The first layer of a DCGAN. Its input is a single pixel, so it is a matrix product."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if input.shape[2:] != (1, 1):
            return super().forward(input, output_size)
        images = (input.flatten(1) @ self.weight.movedim(1, -1).flatten(1)).unflatten(1, (*self.kernel_size, -1))
        return (images if self.bias is None else images + self.bias).movedim(-1, 1)


def _is_plain(layer: nn.Module, types: tuple[type, ...]) -> bool:
    """Not a subclass, and without hooks such as those of weight normalisation."""
    return type(layer) in types and not (layer._forward_hooks or layer._forward_pre_hooks)


def _normalised_convolutions(root: nn.Module) -> Iterator[tuple[str, str]]:
    """The names of each convolution and BatchNorm of which the first feeds the second, and nothing else."""
    calls = [node for node in fx.Tracer().trace(root).nodes if node.op == "call_module"]
    counts = Counter(node.target for node in calls)
    names = {node: str(node.target) for node in calls if counts[node.target] == 1}
    for node, name in names.items():
        if len(node.users) == 1 and (after := names.get(next(iter(node.users)))):
            layer: Any = root.get_submodule(name)
            if _is_plain(layer, _CONVOLUTIONS) and _is_plain(root.get_submodule(after), _NORMS):
                # The channels of a grouped transposed convolution lie along no one axis of its weights.
                yield from [(name, after)] if not layer.transposed or layer.groups == 1 else []


def _fold_batch_norms(root: nn.Module) -> None:
    for name, after in list(_normalised_convolutions(root)):
        layer: Any = root.get_submodule(name)
        root.set_submodule(name, fuse_conv_bn_eval(layer, root.get_submodule(after), layer.transposed))  # type: ignore[arg-type]
        root.set_submodule(after, nn.Identity())


def _put_channels_last(root: nn.Module) -> None:
    for layer in root.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            is_whole = not any([*layer.padding, *layer.output_padding]) and max(*layer.dilation, layer.groups) == 1
            if type(layer) is nn.ConvTranspose2d and is_whole and layer.stride == (1, 1):
                layer.__class__ = _FromOnePixel


def _some_signals(decoder: Decoder) -> Tensor:
    """Raises if they have no gradient."""
    keys = Keys.of(0, trials=range(2), device=decoder.device).split("probe")
    with torch.enable_grad():
        signals = decoder(z := keys.normal(decoder.k).requires_grad_())
        torch.autograd.grad(signals.abs().sum(), z)
    return signals.detach()


@torch.inference_mode(False)
def streamlined(decoder: Decoder) -> Decoder:
    """The decoder with each of these changes that leaves its signals as they were, for `Decoder.remember`.

    A module may not be traceable, or may take views that another order in memory forbids. That change is then skipped.
    """
    if decoder.widths or not any(isinstance(layer, _CONVOLUTIONS) for layer in decoder.module.modules()):
        return decoder
    expected, tolerance = _some_signals(decoder), 100 * torch.finfo(decoder.dtype).eps
    # Only on a CPU is that order known to be faster in full precision.
    for change in (_fold_batch_norms, _put_channels_last)[: 2 if decoder.device.type == "cpu" else 1]:
        with suppress(Exception):
            change(root := nn.Sequential(copy_of(decoder.module, decoder.device)))
            changed = replace(decoder, module=root[0])
            if (_some_signals(changed) - expected).norm() <= tolerance * expected.norm():
                decoder = changed
    return decoder
