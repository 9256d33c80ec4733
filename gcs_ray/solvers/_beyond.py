"""What the solvers that start from `lm`'s fit, and then leave the decoder's range, have in common."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.prior import Prior
from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import Estimate, Solve, Solver
from gcs_ray.solvers._iterative import RestartCount
from gcs_ray.solvers.lm import LmSolver

if TYPE_CHECKING:
    from torch import Tensor

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99
_EXACT_FIT = 1e-5  # A relative residual.


def gradients(loss: Callable[..., Tensor], *points: Tensor) -> tuple[Tensor, ...]:
    """Of each trial's loss, at each of its arguments."""
    tracked = [point.detach().requires_grad_() for point in points]
    with torch.enable_grad():
        return torch.autograd.grad(loss(*tracked).sum(), tracked)


class Descent:
    """Adam's steps, with one scale for all of a trial's entries, and a length that falls to zero along a cosine.

    With a scale for each entry, as torch's Adam has, an entry that the loss hardly depends on would move as far as any.
    """

    def __init__(self, length: Tensor | float, steps: int) -> None:
        """`length` is the root mean square of the first step: one number, or (B, 1)."""
        self._length, self._steps, self._taken = length, steps, 0
        self._mean = self._square = torch.zeros(())

    def step(self, gradient: Tensor) -> Tensor:
        share = (1 + math.cos(math.pi * self._taken / self._steps)) / 2
        self._taken += 1
        self._mean = _MEAN_DECAY * self._mean + (1 - _MEAN_DECAY) * gradient
        self._square = _SQUARE_DECAY * self._square + (1 - _SQUARE_DECAY) * gradient.square().mean(1, keepdim=True)
        share *= math.sqrt(1 - _SQUARE_DECAY**self._taken) / (1 - _MEAN_DECAY**self._taken)
        return self._mean * (-share * self._length * self._square.rsqrt()).nan_to_num(0, 0, 0)


class BeyondRangeSolver(Solver):
    """`penalty` and `restarts` are those of the `lm` fit. A subclass implements `leave_range`."""

    penalty: NonNegativeFloat = 0.0
    restarts: RestartCount | None = None

    def leave_range(self, prior: Prior, problem: Problem, z: Tensor, keys: Keys) -> tuple[Tensor, Tensor, int]:
        """From the fit's latents: the signals, their latents and the iterations. All is in the prior's precision."""
        raise NotImplementedError

    def prepare(self, prior: Prior, traced: bool = False) -> Solve:
        fit = LmSolver(kind="lm", penalty=self.penalty, restarts=self.restarts).prepare(prior)

        def solve(problem: Problem, keys: Keys) -> Estimate:
            start = fit(problem, keys)
            assert start.z is not None
            with torch.no_grad():
                own = problem.to(prior.device, prior.dtype)
                x, z, steps = self.leave_range(prior, own, start.z.to(prior.dtype), keys)
            # A fit that is exact, or within the declared noise, leaves nothing to explain.
            allowed = problem.loss_within_noise(prior.k)
            floor = _EXACT_FIT**2 * problem.loss_at_zero
            is_done = (problem.loss(start.x) <= (floor if allowed is None else floor.maximum(allowed)))[:, None]
            stats = {**start.stats, "iterations": start.stats["iterations"] + steps}
            stats.pop("seconds", None)
            return Estimate(start.x.where(is_done, x), start.z.where(is_done, z), None, stats)

        return solve
