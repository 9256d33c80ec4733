"""How many linear regions a ReLU network has: bounds from its widths, and an exact count along a loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gcs_ray.core.errors import InputError
from gcs_ray.diagnostics.arguments import require_count, require_stack, stream
from gcs_ray.diagnostics.spans import ENTRIES, draw_latents
from gcs_ray.priors.networks.decoder import Decoder, prepare
from gcs_ray.priors.networks.mlp import MLP


@dataclass(frozen=True)
class RegionCount:
    """Natural logarithms of two upper bounds: Lemma A.6, and the same with Cover's count for each layer.

    `on_loop` counts the regions that one loop around the origin passes through. That is all of them for k = 2
    without biases, and a lower bound otherwise. It is None for a network too wide to walk in memory.
    """

    log_bound: float
    log_cover_bound: float
    on_loop: int | None


def theorem_widths(decoder: nn.Module | Decoder, final: str | None = None) -> tuple[int, ...]:
    """The widths, from k to n, of the decoder written as in Definition I.2: no biases and a linear end.

    Biases become one more latent coordinate, and a ReLU end is followed by an identity layer. `final`
    replaces the decoder's own end.
    """
    stack = require_stack(prepare(decoder), "a bound from the layer widths")
    k, *layers = stack.widths
    has_bias = any(bias is not None for bias in stack.biases)
    return (k + has_bias, *layers, *(layers[-1:] if (final or stack.final) == "relu" else ()))


def log_region_bound(widths: Sequence[int]) -> float:
    """k sum log(2 e k_i / k) over the hidden widths k_i (Remark A.3), for `widths` from k to n."""
    if len(widths) < 2:
        raise InputError(f"widths = {list(widths)} must list at least k and n")
    for width in widths:
        require_count("each width", width)
    k = widths[0]
    # The paper assumes k_i >= k. A narrower layer can show every one of its sign patterns.
    return sum(k * math.log(2 * math.e * width / k) if width >= k else width * math.log(2) for width in widths[1:-1])


def _log_orthants(width: int, k: int) -> float:
    return math.log(2 * sum(math.comb(width - 1, index) for index in range(k)))


def _with_crossings(loop: Tensor) -> Tensor:
    """The corners of a closed polygon, with one more wherever a coordinate changes sign along an edge."""
    start, end = loop[:-1], loop[1:]
    edge, unit = (start * end < 0).nonzero().unbind(1)
    position = edge + start[edge, unit] / (start[edge, unit] - end[edge, unit])
    position = torch.cat([position, torch.arange(len(start), device=loop.device)]).sort().values
    # Units that switch together, up to rounding, make one corner.
    position = position[position.diff(append=position.new_tensor([len(start)])) > 1e-10]
    corners = start[position.long()].lerp_(end[position.long()], position.frac()[:, None])
    return torch.cat([corners, corners[:1]])


def _regions_on_loop(stack: MLP, plane: Tensor, layers: int) -> int:
    """Each layer is linear along an edge of the polygon, so its sign changes can be found exactly."""
    loop = torch.cat([plane, -plane, plane[:1]])
    # The latent and every pre-activation so far ride along, so that all get the new corners.
    inputs = loop
    for weight, bias in list(zip(stack.weights, stack.biases, strict=True))[:layers]:
        outputs = nn.functional.linear(inputs, weight.double(), None if bias is None else bias.double())
        loop = _with_crossings(torch.cat([loop, outputs], 1))
        inputs = loop[:, -len(weight) :].relu()
    active = (loop[:-1] + loop[1:])[:, plane.shape[1] :] > 0
    return len({pattern.tobytes() for pattern in np.packbits(active.cpu().numpy(), axis=1)})


def region_count(decoder: nn.Module | Decoder, *, seed: int = 0) -> RegionCount:
    """Regions are patterns of active units. A sigmoid end bends them and adds none."""
    decoder = prepare(decoder)
    widths = theorem_widths(decoder)
    hidden = widths[1:-1]
    on_loop = None
    # A loop crosses each unit's boundary about twice.
    if 2 * sum(hidden) ** 2 <= ENTRIES:
        plane = draw_latents(decoder, stream(seed), 2)
        on_loop = _regions_on_loop(require_stack(decoder, "the region count"), plane, len(hidden))
    return RegionCount(log_region_bound(widths), sum(_log_orthants(width, widths[0]) for width in hidden), on_loop)
