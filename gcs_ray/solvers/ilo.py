"""Intermediate layer optimisation (Daras, Dean, Jalal and Dimakis).

From `lm`'s fit, the decoder is split as G2(G1(z)) at each of `splits` in turn, and the hidden layer is fitted to the
measurements from where it stands. With `radius`, it stays within an l1 ball of that many times its own l1 norm. Their
default has no ball, and nor has ours: steps along the gradient change the layer as little as the fit allows.
They end where the residual is as small as the declared noise.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from gcs_ray.core import iterates
from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.priors import networks
from gcs_ray.solvers._beyond import BeyondRangeSolver, Descent, gradients
from gcs_ray.solvers._iterative import Iterations
from gcs_ray.solvers._proximal import shrink

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.priors.networks.splits import Split

_MOST_SPLITS = 4


def onto_l1_ball(rows: Tensor, radius: Tensor) -> Tensor:
    """The nearest rows (B, d) whose l1 norms are at most `radius` (B, 1), by sorting (Duchi et al.)."""
    sums = rows.abs().sort(1, descending=True).values.cumsum(1)
    counts = torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return shrink(rows, ((sums - radius) / counts).amax(1, keepdim=True).clamp(min=0))


class IloSolver(BeyondRangeSolver):
    splits: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    steps: Iterations = 100
    lr: PositiveFloat = 0.01
    radius: PositiveFloat | None = None

    def _places(self, count: int) -> list[int]:
        """Of the `count` places where the decoder can be split, those that are used."""
        if count < 1:
            raise InputError("ilo needs a decoder with at least two linear or convolutional layers to split between")
        if self.splits and max(self.splits) > count:
            raise InputError(f"splits = {list(self.splits)}, but this decoder can be split only at 1 to {count}")
        return sorted(set(self.splits or np.linspace(1, count, _MOST_SPLITS).round().astype(int).tolist()))

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        self._places(len(info.widths) - 2 if info.widths else info.module_depth - 1)

    def _fitted(self, split: Split, problem: Problem) -> Tensor:
        start = hidden = split.hidden
        descent = Descent(self.lr * start.square().mean(1, keepdim=True).sqrt(), self.steps)
        noise = 0 if not isinstance(problem, Fit) or problem.noise is None else problem.noise.square()

        def beyond_noise(values: Tensor) -> Tensor:
            return (problem.loss(split.decode(values)) - noise).relu()

        for _ in range(self.steps):
            hidden = hidden + descent.step(*gradients(beyond_noise, hidden))
            if self.radius:
                hidden = start + onto_l1_ball(hidden - start, self.radius * start.abs().sum(1, keepdim=True))
            iterates.report_iterate(lambda hidden=hidden: split.decode(hidden))
        return hidden

    def leave_range(self, prior: Prior, problem: Problem, z: Tensor, keys: Keys) -> tuple[Tensor, Tensor, int]:
        fitted: dict[int, Tensor] = {}
        for place in self._places(networks.split_count(prior)):
            split = networks.Split(prior, z, place, fitted)
            fitted[place] = self._fitted(split, problem)
        return split.decode(fitted[place]), z, self.steps * len(fitted)
