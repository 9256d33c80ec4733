"""The solver `exact`. Under a mixture of Gaussians and linear measurements, the posterior is another such mixture.

A component's signal is mean + W'u + sqrt(floor) v, where u and v are standard normal, and the r rows of W are its
scaled principal axes. Along the singular directions V of A, the measurements are y = V x plus independent noise. So v
and that noise add up to a diagonal covariance, which leaves a least-squares problem in the r entries of u.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

from gcs_ray.contracts.batches import real_view
from gcs_ray.contracts.measurement import Measurement
from gcs_ray.contracts.operator import Operator
from gcs_ray.contracts.prior import Prior, PriorInfo, Role
from gcs_ray.contracts.problem import Fit, Problem
from gcs_ray.contracts.solver import Estimate, Solver
from gcs_ray.models.denoiser import from_parts
from gcs_ray.priors.gaussians import Mixture, pick_components
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.lazy import torch
from gcs_ray.runtime.limits import TRIAL_BYTES
from gcs_ray.solvers.checks import require_linear
from gcs_ray.solvers.sampling.base import DrawCount, averaged, with_spread
from gcs_ray.solvers.sampling.spectrum import RealMap, part_noise

if TYPE_CHECKING:
    from torch import Tensor


class _Measured(NamedTuple):
    """y = V x + noise, for `directions` V (B or 1, q, d). `y` and the noise's `variances` have shape (B, 1, q)."""

    directions: Tensor
    y: Tensor
    variances: Tensor


class _Component(NamedTuple):
    """One component's posterior.

    A draw is mean + u loadings + sqrt(floor) v', for standard normal u and v. Here v' is v, shrunk along each measured
    direction until the fraction `explained` of its variance there is gone.
    """

    log_weight: Tensor  # (B,), up to a constant
    mean: Tensor  # (B, 1, d)
    loadings: Tensor  # (B, r, d)
    floor: Tensor
    explained: Tensor  # (B, 1, q)

    def variances(self, squared_directions: Tensor) -> Tensor:
        """Of each entry of the signal (B, d), from the squares of the entries of V."""
        unexplained = (1 - self.explained @ squared_directions)[:, 0].clamp(min=0)
        return self.loadings.square().sum(1) + self.floor * unexplained

    def draw(self, directions: Tensor, u: Tensor, v: Tensor) -> Tensor:
        across = v - (v @ directions.mT * (1 - (1 - self.explained).sqrt())) @ directions
        return self.mean + u @ self.loadings + self.floor.sqrt() * across


def _require_room(m: int, d: int) -> None:
    if (size := 32 * min(m, d) * d) > TRIAL_BYTES:
        raise InputError(
            f"exact writes the operator out as a matrix, which needs {size / 2**30:,.1f} GiB here, and the limit is "
            f"{TRIAL_BYTES >> 30}; daps needs no matrix"
        )


def _decomposition(prior: Prior, operator: Operator) -> tuple[Tensor, Tensor]:
    return RealMap(operator).decomposition(prior.device)


def _measured(prior: Prior, fit: Fit) -> _Measured:
    real = RealMap(fit.operator)
    _require_room(*real.shape)
    is_shared = fit.operator.batch is None
    values, directions = prior.remember(_decomposition, fit.operator) if is_shared else real.decomposition(prior.device)
    inverses = (1 / values).where(values > 0, 0)[:, None]
    directions = directions[0] if is_shared else directions
    y = real.adjoint(real_view(fit.target)[:, None]) @ directions.mT * inverses
    # A direction that A does not see has been measured with infinite noise.
    return _Measured(directions, y, (part_noise(fit).square() * inverses).where(inverses > 0, torch.inf))


def _components(prior: Mixture, measured: _Measured) -> Iterator[_Component]:
    directions, y, noise = measured
    for weight, mean, axes, excesses, floor in zip(*prior.gaussians, strict=True):
        loadings, rank = excesses.sqrt()[:, None] * axes, len(axes)
        seen, precision = loadings @ directions.mT, 1 / (floor + noise)
        misfit, roots = y - mean[None] @ directions.mT, precision.sqrt()
        # A QR factor of the whole least-squares problem stays accurate where the floor is next to nothing.
        prior_rows = torch.eye(rank + 1, dtype=y.dtype, device=y.device)
        prior_rows[rank, rank] = 0
        rows = torch.cat([torch.cat([seen * roots, misfit * roots], 1).mT, prior_rows.expand(len(y), -1, -1)], 1)
        factor = torch.linalg.qr(rows, mode="r").R
        triangle, fitted, left = factor[:, :rank, :rank], factor[:, :rank, rank:], factor[:, rank, rank]
        # The component's weight is the likelihood of y: `left` is its misfit, and `volume` its log determinant.
        volume = (floor + noise).log().where(precision > 0, 0).sum((1, 2))
        volume = volume + triangle.diagonal(dim1=1, dim2=2).square().log().sum(1)
        explained = floor * precision
        # What the measurements leave open of the principal axes.
        free = loadings - (seen * explained) @ directions
        free = torch.linalg.solve_triangular(triangle.mT, free, upper=False)
        centre = mean + (misfit * explained) @ directions + fitted.mT @ free
        yield _Component(weight.log() - (left.square() + volume) / 2, centre, free, floor, explained)


def _moments(prior: Mixture, measured: _Measured) -> tuple[Tensor, Tensor]:
    """The posterior's mean and variances (B, d), gathered one component at a time."""
    squared_directions, zero = measured.directions.square(), measured.y.new_zeros(len(measured.y), 1)
    log_total, mean, variances = zero.log(), zero, zero
    for component in _components(prior, measured):
        log_total = log_total.logaddexp(component.log_weight[:, None])
        share, gap = (component.log_weight[:, None] - log_total).exp(), component.mean[:, 0] - mean
        variances = (1 - share) * (variances + share * gap.square()) + share * component.variances(squared_directions)
        mean = mean + share * gap
    return mean, variances


def _draws(prior: Mixture, measured: _Measured, count: int, keys: Keys) -> Iterator[Tensor]:
    """`count` exact draws, each of shape (B, 1, n)."""
    components = list(_components(prior, measured))
    weights, rank = torch.stack([one.log_weight for one in components], 1).softmax(1), prior.gaussians.axes.shape[1]
    for own in map(keys.split, range(count)):
        picked, normals = pick_components(weights, own), own.normal(1, rank + prior.parts).split([rank, prior.parts], 2)
        drawn = torch.stack([component.draw(measured.directions, *normals) for component in components], 1)
        yield from_parts(drawn[torch.arange(len(keys), device=keys.device), picked], prior.is_complex)


class ExactSolver(Solver):
    """The exact posterior mean under a `mixture` prior and linear measurements.

    On signals drawn from that mixture, no method has a lower mean squared error, so it shows how much of a sampler's
    error is the sampler's fault. The column `stats_spread` holds the root mean square of the pixels' posterior standard
    deviations. Noise that is not declared is taken to be zero. It writes A out as a matrix, and refuses a problem for
    which that needs more than 4 GiB.
    """

    draws: DrawCount | None = None
    """Return the mean of this many exact draws, as a perfect sampler would; 1 gives one exact draw. Left out, the
    result is the posterior mean itself.
    """

    @property
    def prior_role(self) -> Role:
        return "mixture"

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        require_linear(measurement)
        _require_room(largest_m * (1 + info.is_complex), info.n * (1 + info.is_complex))

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        mixture, measured = cast(Mixture, prior), _measured(prior, problem.as_linear(self.kind))
        if self.draws:
            return with_spread(*averaged(_draws(mixture, measured, self.draws, keys.split("sampler"))))
        mean, variances = _moments(mixture, measured)
        return with_spread(from_parts(mean, prior.is_complex), variances.view(len(keys), prior.n, -1).sum(2).sqrt())
