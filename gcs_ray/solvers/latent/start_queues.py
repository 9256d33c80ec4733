"""Where the slots get their starts from, and leave their results. Like the tally, this has no branches."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gcs_ray.solvers.latent import rules
from gcs_ray.solvers.latent.interface import AnnealedStart, Descent, Start, State, choose
from gcs_ray.solvers.latent.start_order import Attempt
from gcs_ray.solvers.latent.tally import StoppingRule, opposite_latents


class StartQueue(Protocol):
    """The starts of each trial of a batch. `trials` has a position in the batch for each slot, or -1 if it is idle."""

    @property
    def annealing(self) -> rules.Annealing | None:
        """The schedule that all its starts follow, if they are annealed."""

    def next_start(self, tally: State, trials: Tensor) -> Start:
        """The start that each trial takes next."""

    def enter(self, tally: State, trials: Tensor, result: Descent) -> Tensor:
        """Enter each trial's result in the tally. Returns whether it has no further start here, and leaves its slot."""


class PlainStarts(NamedTuple):
    """Up to S plain starts for each trial, until the `stopping` rule says that it is done.

    Attributes:
        stopping: What enters the results.
        latents: The random latents (B, S, k). All are drawn ahead, so that a slot needs nothing from the host.
        max_iterations: The limit for each of the starts (S,).
        is_opposite: Whether each of them (S,) begins at minus the best latent instead.
    """

    stopping: StoppingRule
    latents: Tensor
    max_iterations: Tensor
    is_opposite: Tensor
    annealing: None = None

    @classmethod
    def of(cls, stopping: StoppingRule, attempts: Sequence[Attempt], latents: Tensor) -> "PlainStarts":
        limits = torch.tensor([attempt.max_iterations for attempt in attempts], device=latents.device)
        is_opposite = torch.tensor([attempt.is_opposite for attempt in attempts], device=latents.device)
        return cls(stopping, latents, limits, is_opposite)

    def _number(self, tally: State, trials: Tensor) -> Tensor:
        """Which of the S starts each trial is at. The spare row counts on for ever, so it is clamped."""
        return tally["starts"][trials].clamp(max=len(self.max_iterations) - 1)

    def next_start(self, tally: State, trials: Tensor) -> Start:
        number = self._number(tally, trials)
        z = self.latents[trials, number]
        z = choose(self.is_opposite[number], opposite_latents(tally, trials, z), z)
        return Start(z, self.max_iterations[number])

    def enter(self, tally: State, trials: Tensor, result: Descent) -> Tensor:
        self.stopping.enter(tally, trials, result, is_independent=~self.is_opposite[self._number(tally, trials)])
        return tally["is_done"][trials] | (tally["starts"][trials] >= len(self.max_iterations))


class OneStart(NamedTuple):
    """One `given` start for each trial, whose result goes into a blank tally as it is."""

    given: Start

    @property
    def annealing(self) -> rules.Annealing | None:
        return self.given.annealed.schedule if self.given.annealed else None

    def next_start(self, tally: State, trials: Tensor) -> Start:
        z, max_iterations, annealed = self.given
        selected = annealed and AnnealedStart(annealed.schedule, annealed.centres[trials], annealed.scales[trials])
        return Start(z[trials], max_iterations[trials], selected)

    def enter(self, tally: State, trials: Tensor, result: Descent) -> Tensor:
        for name, values in tally.items():
            values[trials] = getattr(result, name)
        return torch.ones_like(trials, dtype=torch.bool)
