"""How a prior for real images serves a scan, whose image is complex and in the scanner's units.

The image is taken to be x = scale * phase * (u - black), where u is a signal of the prior and `black` is its value for
nothing. The scale and a smooth phase come from a rough image that needs no prior, and the solver looks for u.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeGuard, cast

from gcs_ray import models
from gcs_ray.contracts.operator import Operator, Product
from gcs_ray.contracts.prior import Prior, PriorInfo
from gcs_ray.contracts.problem import Fit, Problem
from gcs_ray.contracts.solver import Estimate
from gcs_ray.operators.matrices import Diagonal
from gcs_ray.operators.scans import Window
from gcs_ray.operators.sense import Sense
from gcs_ray.priors.absent import absent_for
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.proximal.tv import TvSolver

if TYPE_CHECKING:
    from torch import Tensor

# The phase is that of the rough image under a Gaussian blur of this many pixels. A wider one fits real scans worse.
_BLUR = 1.0


def rough_images(fit: Fit) -> Tensor:
    """By total variation. Zero-filling would leave its aliasing in the phase, where no real prior can remove it."""
    keys = Keys.of(0, trials=[0] * len(fit), device=fit.target.device)
    return TvSolver(kind="tv").solve(absent_for(fit.operator.domain).build(keys), fit, keys).x


def _smooth_phase(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Numbers of modulus 1, for flat complex images (B, n)."""
    sides = (1, *shape)[-2:]
    down, across = (_BLUR * torch.fft.fftfreq(side, device=images.device) for side in sides)
    window = (-2 * math.pi**2 * (down[:, None] ** 2 + across**2)).exp()
    blurred = torch.fft.ifft2(torch.fft.fft2(images.reshape(len(images), -1, *sides)) * window).flatten(1)
    return blurred.sgn().where(blurred != 0, 1)


def in_view(operator: Operator) -> Tensor | bool:
    """The pixels (n,) that some coil sees. Estimated maps are zero around the body, which a prior would fill."""
    if isinstance(operator, Sense):
        return operator.inner.maps.any(0).flatten()
    if not (isinstance(operator, Product) and isinstance(operator.inner, Diagonal | Window)):
        return True
    seen = in_view(operator.outer)
    return cast("Tensor", seen)[operator.inner.pixels.rows] if isinstance(operator.inner, Window) else seen


def _black_and_white(info: PriorInfo) -> tuple[float, float]:
    """The prior's values for nothing, and for the brightest pixel."""
    white = info.largest_value or 1.0
    ends = info.value_range if info.value_range and not info.largest_value else (-white * info.is_signed, white)
    return ends[::-1] if info.is_inverted else ends


def is_scan(problem: Problem, prior: Prior) -> TypeGuard[Fit]:
    """Whether the problem's signals are complex, and the prior's are not."""
    return isinstance(problem, Fit) and problem.operator.domain.is_complex and not prior.is_complex


@dataclass(frozen=True, eq=False)
class Scan:
    """The `problem` of finding u, for B trials; and the `gain` (B, n) for which x = gain * (u - black)."""

    problem: Fit
    gain: Tensor
    black: float

    @classmethod
    def of(cls, prior: Prior, fit: Fit) -> Scan:
        """`fit` has linear measurements of complex signals."""
        black, white = _black_and_white(prior.remember(models.with_scale))
        rough = rough_images(fit)
        peak = rough.abs().amax(1)
        scale = peak.where(peak > 0, 1) / abs(white - black)
        phase = _smooth_phase(rough, prior.shape) * math.copysign(1, white - black)
        operator = fit.operator @ Diagonal(prior.info.domain, phase)
        target = fit.target / scale[:, None] + (black * fit.operator.forward(phase) if black else 0)
        noise = None if fit.noise is None else fit.noise / scale
        problem = replace(fit, operator=operator, target=target, noise=noise, noise_only=False, noise_model=None)
        return cls(problem, scale[:, None] * phase * in_view(fit.operator), black)

    def signals(self, u: Tensor, trials: Tensor | slice = slice(None)) -> Tensor:
        """The images in the scanner's units, for the prior's signals `u` of these trials."""
        return self.gain[trials] * (u - self.black)

    def restored(self, found: Estimate) -> Estimate:
        """An estimate of u, as one of x."""
        spread = None if found.spread is None else found.spread * self.gain.abs()
        return replace(found, x=self.signals(found.x), spread=spread)
