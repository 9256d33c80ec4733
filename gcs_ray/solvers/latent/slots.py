"""A fixed number of slots, each of which works on one trial's start, and then takes the next trial that is waiting.

All of that is tensor code with fixed shapes, so a step can be compiled whole and replayed, and the host need not read
the device.
"""

import copy
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from gcs_ray.contracts.solver import MAX_ITERATIONS, RUNNING
from gcs_ray.solvers.latent.derivatives import Objective
from gcs_ray.solvers.latent.interface import Rule, State, choose, each

# As an index it picks the spare row of the results, and the batch's last trial, on which an idle slot computes in vain.
IDLE = -1

_cloned = partial(each, partial(torch.clone, memory_format=torch.contiguous_format))


def _outcome(state: State) -> list[Tensor]:
    return [state.z, state.loss, state.iteration, state.status]


class Slots:
    """`count` slots, which begin with the first trials of the batch. `latents` (B, k) are where all trials begin.

    Attributes:
        objective: That of the whole batch.
        held: That of the trials in the slots, if they `hold` it. Every trial must then have a slot from the start.
        rule: The iteration.
        state: A row for each slot. Its `trial` is IDLE once none is waiting.
        results: The fields of a `Descent`, with a row for each trial and a spare one. They are filled in place.
        next_trial: The first trial that has not had a slot yet, as a tensor of no dimensions.
    """

    def __init__(self, objective: Objective, rule: Rule, latents: Tensor, count: int, hold: bool = False) -> None:
        self.objective, self.rule, self._latents = objective, rule, latents
        self.held = objective if hold else None
        self._loss_at_zero = objective.problem.loss_at_zero.double()
        trials = torch.arange(count, device=objective.decoder.device)
        self.next_trial = torch.full_like(trials[0], count)
        self.state: State = _cloned(self._at_start(trials))
        self.results = [part.new_zeros(len(latents) + 1, *part.shape[1:]) for part in _outcome(self.state)]

    def __len__(self) -> int:
        return len(self.state.trial)

    @property
    def changing(self) -> list[Any]:
        """All the tensors that a step changes."""
        return [self.state, self.results, self.next_trial]

    def copy(self) -> Self:
        """Slots that go on from the same point, without touching these."""
        twin = copy.copy(self)
        twin.state, twin.results, twin.next_trial = _cloned(self.changing)
        return twin

    def _at_start(self, trials: Tensor) -> State:
        z, loss, zeros = self._latents[trials], self._loss_at_zero[trials], torch.zeros_like(trials)
        return State(trials, z, loss, loss, z, zeros + RUNNING, zeros, self.rule.begin(z))

    def iterated(self) -> State:
        """The state after one iteration."""
        new = self.rule.iterate(self.held or self.objective.select(self.state.trial), self.state)
        is_running, is_last = new.status == RUNNING, new.iteration >= self.rule.max_iterations
        status = new.status.masked_fill(is_running & is_last, MAX_ITERATIONS)
        return new._replace(status=status, iteration=new.iteration + (is_running & ~is_last))

    def refilled(self, state: State) -> State:
        """Enter the starts that have ended in the results, and return the state with new trials in their slots."""
        has_ended = (state.status != RUNNING) & (state.trial != IDLE)
        rows = state.trial.where(has_ended, IDLE)
        for entered, values in zip(self.results, _outcome(state), strict=True):
            entered[rows] = values
        waiting = self.next_trial + has_ended.cumsum(0) - 1
        self.next_trial.add_(has_ended.sum())
        return each(
            partial(choose, has_ended), self._at_start(waiting.where(waiting < len(self._latents), IDLE)), state
        )

    def keep(self, index: Tensor) -> None:
        """Drop all slots but these. The others must be idle."""
        self.state = each(lambda values: values[index], self.state)
        self.held = self.held.select(index) if self.held and len(index) else None


def step_in_place(slots: Slots) -> None:
    """One iteration and the refill after it. The state stays in the same tensors, as a CUDA graph needs."""
    state = slots.refilled(slots.iterated())
    each(lambda old, new: old.copy_(new), slots.state, state)
