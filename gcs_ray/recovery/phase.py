"""Whether complex measurements come from an image that has a phase, which a real fit cannot have."""

import math

import torch
from torch import Tensor

from gcs_ray.contracts.batches import real_view, squared_norms
from gcs_ray.contracts.operator import Operator
from gcs_ray.contracts.problem import Fit

# An image has a phase if a smooth imaginary part explains this fraction of b, or any imaginary part the second.
_SMOOTH_PHASE, _ANY_PHASE = 0.05, 0.25
_REAL_STEPS = 5


def explained(direction: Tensor, residual: Tensor) -> Tensor:
    """The squared norm of the residual's component along a change of the measurements."""
    return ((real_view(direction) * real_view(residual)).sum(1).square() / squared_norms(direction)).nan_to_num(0)


def beyond_real(operator: Operator, residual: Tensor) -> Tensor:
    """What is left of the residual once real images have explained what they can, by a few conjugate gradients."""
    image, last = torch.zeros_like(residual), torch.ones_like(residual.real[:, :1])
    for _ in range(_REAL_STEPS):
        back = operator.adjoint(residual).real
        size = squared_norms(back)[:, None]
        image, last = operator.forward(back) + (size / last).nan_to_num(0, 0) * image, size
        length = (real_view(image) * real_view(residual)).sum(1) / squared_norms(image)
        residual = residual - length.nan_to_num(0, 0, 0)[:, None] * image
    return residual


def _coarse(images: Tensor, shape: tuple[int, ...], cells: int) -> Tensor:
    """Flat images (B, n), in which each of about `cells` blocks is replaced by its mean."""
    sides = (1, *shape)[-2:]
    per_side = math.isqrt(cells) if sides[0] > 1 else cells
    means = torch.nn.functional.adaptive_avg_pool2d(images.reshape(len(images), -1, *sides), per_side)
    return torch.nn.functional.interpolate(means, sides).flatten(1)


def _imaginary_share(operator: Operator, residual: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
    """What this `imaginary` image explains of the residual. An error in a real image moves `real` at least as much."""
    excess = 1 - squared_norms(real) / squared_norms(imaginary)
    return (excess * explained(1j * operator.forward(imaginary), residual)).nan_to_num(0)


def has_phase(problem: Fit, residual: Tensor, noise: Tensor) -> Tensor:
    """Whether an imaginary part would explain much of a real fit's `residual` (B, m), beyond its `noise` (B,)."""
    operator, loss = problem.operator, squared_norms(residual)
    beyond_noise = (loss - noise.square()) / problem.loss_at_zero
    if not (beyond_noise > _SMOOTH_PHASE**2).any():
        return torch.zeros_like(loss, dtype=torch.bool)
    # Noise spreads over all frequencies, so a few blocks hold only a chi-squared share of it.
    cells = min(64, operator.m // 16 + 1)
    by_chance = loss * (cells + 4 * math.sqrt(2 * cells) + 4) / operator.m

    def exceeds(share: Tensor, least: float) -> Tensor:
        return (share > by_chance) & ((share / problem.loss_at_zero).minimum(beyond_noise) > least**2)

    back, rest = operator.adjoint(residual), beyond_real(operator, residual)
    left = operator.adjoint(rest)
    smooth = (_coarse(part, operator.domain.shape, cells) for part in (left.real, left.imag))
    is_smooth = exceeds(_imaginary_share(operator, rest, *smooth), _SMOOTH_PHASE)
    return is_smooth | exceeds(_imaginary_share(operator, residual, back.real, back.imag), _ANY_PHASE)
