"""The base of `sparse_gen` and `ilo`, which begin with `lm`'s fit and then leave the decoder's range."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from pydantic import NonNegativeFloat

from gcs_ray.contracts.measurement import Measurement
from gcs_ray.contracts.prior import Prior, PriorInfo
from gcs_ray.contracts.problem import Problem
from gcs_ray.contracts.signal import Signal
from gcs_ray.contracts.solver import Estimate, Solve, Solver
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.checks import RestartCount
from gcs_ray.solvers.latent.good_fit import low_enough_loss
from gcs_ray.solvers.latent.lm import LmSolver, is_as_in_revision_2

if TYPE_CHECKING:
    from torch import Tensor

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99


def gradients(loss: Callable[..., Tensor], *points: Tensor) -> tuple[Tensor, ...]:
    """The gradients of `loss(*points)`, which gives a number for each trial, in each of the `points`."""
    tracked = [point.detach().requires_grad_() for point in points]
    with torch.enable_grad():
        return torch.autograd.grad(loss(*tracked).sum(), tracked)


class CosineAdam:
    """Adam's steps, whose length falls to zero along a cosine, with one second moment for all of a trial's entries.

    torch's Adam has one for each entry, so an entry that the loss hardly depends on would move as far as any other.
    """

    def __init__(self, length: Tensor | float, steps: int) -> None:
        """`length` is the root mean square of the first step: one number, or (B, 1)."""
        self._length, self._steps, self._taken = length, steps, 0
        self._mean = self._square = torch.zeros(())

    def step(self, gradient: Tensor) -> Tensor:
        """What to add to the point whose gradient (B, d) this is."""
        factor = (1 + math.cos(math.pi * self._taken / self._steps)) / 2
        self._taken += 1
        self._mean = _MEAN_DECAY * self._mean + (1 - _MEAN_DECAY) * gradient
        self._square = _SQUARE_DECAY * self._square + (1 - _SQUARE_DECAY) * gradient.square().mean(1, keepdim=True)
        factor *= math.sqrt(1 - _SQUARE_DECAY**self._taken) / (1 - _MEAN_DECAY**self._taken)
        return self._mean * (-factor * self._length * self._square.rsqrt()).nan_to_num(0, 0, 0)


class BeyondRangeSolver(Solver):
    """Runs `lm`, and then the `leave_range` that a subclass implements."""

    revision: ClassVar[int] = 2

    penalty: NonNegativeFloat = 0.0
    """The weight of ‖z‖² in the loss, as for `lm`."""
    restarts: RestartCount | None = None
    """The most restarts of the `lm` fit that it begins with. Left out, it is `lm`'s default."""

    def revision_under(self, info: PriorInfo, measurement: Measurement, signal: Signal) -> int:
        return 1 if is_as_in_revision_2(info, measurement, signal) else self.revision

    def leave_range(self, prior: Prior, problem: Problem, z: Tensor, keys: Keys) -> tuple[Tensor, Tensor, int]:
        """Improve on the fit whose latents are `z` (B, k). The problem and z are in the prior's precision.

        Returns:
            The signals (B, n), their latents (B, k), and the number of iterations that were taken.
        """
        raise NotImplementedError

    def prepare(self, prior: Prior, traced: bool = False) -> Solve:
        fit = LmSolver(kind="lm", penalty=self.penalty, restarts=self.restarts).prepare(prior)

        def solve(problem: Problem, keys: Keys) -> Estimate:
            start = fit(problem, keys)
            assert start.z is not None
            with torch.no_grad():
                in_own_precision = problem.to(prior.device, prior.dtype)
                x, z, steps = self.leave_range(prior, in_own_precision, start.z.to(prior.dtype), keys)
            # A fit that is exact, or within the declared noise, leaves nothing to explain.
            is_done = (problem.loss(start.x) <= low_enough_loss(prior, problem))[:, None]
            stats = {**start.stats, "iterations": start.stats["iterations"] + steps}
            return Estimate(start.x.where(is_done, x), start.z.where(is_done, z), None, stats)

        return solve
