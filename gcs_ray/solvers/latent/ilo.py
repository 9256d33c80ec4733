"""The solver `ilo`: split the decoder as G2(G1(z)), and descend on the hidden layer G1(z), one split after another.

As in the authors' code, by default no l1 ball confines the layer. Steps along the gradient already change it as little
as the fit allows.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from gcs_ray import models
from gcs_ray.contracts import iterates
from gcs_ray.contracts.measurement import Measurement
from gcs_ray.contracts.prior import Prior, PriorInfo
from gcs_ray.contracts.problem import Fit, Problem
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.checks import Iterations
from gcs_ray.solvers.latent.beyond_range import BeyondRangeSolver, CosineAdam, gradients
from gcs_ray.solvers.proximal.fista import shrink

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.models.splits import Split

_MOST_SPLITS = 4


def onto_l1_ball(rows: Tensor, radius: Tensor) -> Tensor:
    """Project each of the `rows` (B, d) onto the l1 ball of its `radius` (B, 1), by sorting (Duchi et al.)."""
    sums = rows.abs().sort(1, descending=True).values.cumsum(1)
    counts = torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return shrink(rows, ((sums - radius) / counts).amax(1, keepdim=True).clamp(min=0))


class IloSolver(BeyondRangeSolver):
    """Intermediate layer optimisation (Daras, Dean, Jalal and Dimakis): fits the decoder's hidden layers too.

    It begins with `lm`'s fit, and returns that fit unchanged if it is exact or within the declared noise. Otherwise it
    frees one hidden layer after another, and stops lowering the residual where that is as small as the declared noise.
    Any decoder with at least two linear or convolutional layers will do, and skip connections keep their values. The
    defaults were chosen on MNIST, so for other images try a few values of `lr`.
    """

    splits: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    """Which hidden layers are fitted. Split 1 comes after the decoder's first linear or convolutional layer. Left out,
    up to four are used, spread evenly through the decoder.
    """
    steps: Iterations = 100
    """The number of steps for each split."""
    lr: PositiveFloat = 0.01
    """The size of the first step, as a fraction of the size of the layer's values. Later steps shrink to zero."""
    radius: PositiveFloat | None = None
    """The largest change in a layer's values, in the l1 norm, as a fraction of their own l1 norm. Left out, there is no
    limit.
    """

    def _places(self, count: int) -> list[int]:
        """Of the `count` places where the decoder can be split, those that are used."""
        if count < 1:
            raise InputError("ilo needs a decoder with at least two linear or convolutional layers to split between")
        if self.splits and max(self.splits) > count:
            raise InputError(f"splits = {list(self.splits)}, but this decoder can be split only at 1 to {count}")
        return sorted(set(self.splits or np.linspace(1, count, _MOST_SPLITS).round().astype(int).tolist()))

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        # A kind that describes itself need not state its depth. The splits are then checked once it is built.
        if depth := len(info.widths[1:]) or info.module_depth:
            self._places(depth - 1)

    def _fitted(self, split: Split, problem: Problem) -> Tensor:
        """The values of the split's hidden layer, after `steps` steps."""
        start = hidden = split.hidden
        adam = CosineAdam(self.lr * start.square().mean(1, keepdim=True).sqrt(), self.steps)
        noise = 0 if not isinstance(problem, Fit) or problem.noise is None else problem.noise.square()

        def beyond_noise(values: Tensor) -> Tensor:
            """The part of the loss that noise does not explain. Where none is left, the gradient is zero."""
            return (problem.loss(split.decode(values)) - noise).relu()

        for _ in range(self.steps):
            hidden = hidden + adam.step(*gradients(beyond_noise, hidden))
            if self.radius:
                hidden = start + onto_l1_ball(hidden - start, self.radius * start.abs().sum(1, keepdim=True))
            iterates.report_iterate(partial(split.decode, hidden))
        return hidden

    def leave_range(self, prior: Prior, problem: Problem, z: Tensor, keys: Keys) -> tuple[Tensor, Tensor, int]:
        fitted: dict[int, Tensor] = {}
        for place in self._places(models.split_count(prior)):
            split = models.Split(prior, z, place, fitted)
            fitted[place] = self._fitted(split, problem)
        return split.decode(fitted[place]), z, self.steps * len(fitted)
