"""What the solvers that draw from the posterior under a denoising prior have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, ClassVar, Self, cast

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from gcs_ray.core import iterates
from gcs_ray.core.batches import real_view, squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior, PriorInfo, Role
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.core.sizing import CPU_BYTES, working_bytes
from gcs_ray.core.solver import Estimate, Solver
from gcs_ray.metrics._standard import aligned
from gcs_ray.priors._denoiser import Denoiser, from_parts

if TYPE_CHECKING:
    from torch import Tensor

MOST_STEPS, MOST_DRAWS = 100_000, 100_000
Steps = Annotated[int, Field(ge=2, le=MOST_STEPS)]
DrawCount = Annotated[int, Field(ge=1, le=MOST_DRAWS)]


def ddpm_levels(unit: float, count: int) -> list[float]:
    """Falling noise levels at even times of the schedule of Ho et al., in the limit of many steps."""
    times = np.linspace(1, 0, count, endpoint=False)
    levels: list[float] = (unit * np.sqrt(np.expm1(0.1 * times + 19.9 / 2 * times**2))).tolist()
    return levels


@dataclass(frozen=True, eq=False)
class Chains:
    """T draws of each of B trials, on their way down the noise levels. Their states are real, of shape (B, T, d)."""

    prior: Denoiser
    keys: list[Keys]  # One for each of the T draws.

    def noise(self, step: int, size: int = 0) -> Tensor:
        """Standard normal numbers for a state, or `size` of them for each chain."""
        return torch.stack([keys.normal(size or self.prior.parts, draw=step) for keys in self.keys], 1)

    def start(self, level: float) -> Tensor:
        return real_view(self.prior.centre) + level * self.noise(0)

    def signals(self, state: Tensor) -> Tensor:
        return from_parts(state, self.prior.is_complex)

    def denoise(self, state: Tensor, level: float) -> Tensor:
        return real_view(self.prior.denoise(self.signals(state).flatten(0, 1), level)).reshape(state.shape)

    def report(self, state: Tensor, steps: int = 1) -> None:
        """For a history: the mean of the draws, after this many more calls of the denoiser for each."""
        iterates.report_iterate(lambda: self.signals(state.mean(1)), steps=steps * len(self.keys))


# Takes chains down the levels, and returns their last states.
Run = Callable[[Chains], "Tensor"]


def averaged(groups: Iterator[Tensor], hides_sign: bool = False) -> tuple[Tensor, Tensor | None]:
    """The mean of the draws in these groups (B, T, n), and their standard deviation if there are several."""
    first, total, squares, count = None, torch.zeros(()), torch.zeros(()), 0
    for group in groups:
        first = group[:, :1] if first is None else first
        if hides_sign:
            group = aligned(group.flatten(0, 1), first.expand_as(group).flatten(0, 1)).view_as(group)
        changes = group - first
        total, squares, count = total + changes.sum(1), squares + changes.abs().square().sum(1), count + group.shape[1]
    assert first is not None
    spread = ((squares - total.abs().square() / count) / (count - 1)).clamp(min=0).sqrt() if count > 1 else None
    return first[:, 0] + total / count, spread


def with_spread(x: Tensor, spread: Tensor | None, **stats: Tensor) -> Estimate:
    """A sweep keeps the spread's root mean square, as `stats_spread`."""
    if spread is not None:
        stats["spread"] = (squared_norms(spread) / spread.shape[1]).sqrt()
    return Estimate(x, stats=stats, spread=spread)


def require_fit(measurement: Measurement, takes_magnitudes: bool) -> None:
    """Raise InputError unless the measurements are linear, or magnitudes where those are taken."""
    if not (measurement.is_linear or (takes_magnitudes and measurement.is_fit and measurement.hides_sign)):
        wanted = "linear measurements or their magnitudes" if takes_magnitudes else "linear measurements"
        advice = "; dps and daps take magnitudes" if measurement.is_fit and measurement.hides_sign else ""
        raise InputError(f"it needs {wanted}, which those of kind = {measurement.kind!r} are not{advice}")


class Sampler(Solver):
    """The mean of `draws` draws, which each go down `steps` noise levels, or down the given `levels`.

    A subclass implements `default_levels` and `runner`.
    """

    takes_magnitudes: ClassVar[bool] = True

    steps: Steps | None = None
    levels: Annotated[tuple[PositiveFloat, ...], Field(min_length=2, max_length=MOST_STEPS)] | None = None
    draws: DrawCount = 1

    @model_validator(mode="after")
    def _levels_fall(self) -> Self:
        if self.levels and self.steps:
            raise InputError("give either steps or levels")
        if self.levels and any(lower >= level for level, lower in pairwise(self.levels)):
            raise InputError("levels must fall, from the largest noise to the smallest")
        return self

    @property
    def prior_role(self) -> Role:
        return "denoiser"

    @property
    def calls_per_level(self) -> int:
        """Of the denoiser. They are what `iterations` counts."""
        return 1

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        require_fit(measurement, self.takes_magnitudes)

    def default_levels(self, prior: Denoiser) -> list[float]:
        """`steps` levels, or the method's usual number."""
        raise NotImplementedError

    def runner(self, prior: Denoiser, fit: Fit, levels: list[float], keys: Keys) -> Run:
        """Does the work that all draws share. `keys` are for that work alone."""
        raise NotImplementedError

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        denoiser, keys = cast(Denoiser, prior), keys.split("sampler")
        fit = problem if self.takes_magnitudes and isinstance(problem, Fit) else problem.as_linear(self.kind)
        levels = list(self.levels or self.default_levels(denoiser))
        room = CPU_BYTES * (1 if prior.device.type == "cpu" else 64)
        at_once = max(1, room // (len(keys) * working_bytes(prior.info)))

        def groups(run: Run) -> Iterator[Tensor]:
            for start in range(0, self.draws, at_once):
                chains = Chains(denoiser, [keys.split(draw) for draw in range(start, min(start + at_once, self.draws))])
                # A history shows the first group's way down. The others would only repeat it.
                with iterates.unreported() if start else nullcontext():
                    state = run(chains)
                yield chains.signals(state)

        with torch.no_grad():
            x, spread = averaged(groups(self.runner(denoiser, fit, levels, keys)), fit.hides_sign)
        calls = torch.full_like(keys.trial, self.draws * len(levels) * self.calls_per_level)
        return with_spread(x, spread, iterations=calls)
