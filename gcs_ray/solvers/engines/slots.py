"""A fixed number of slots, each of which works on one start of one trial.

When a start ends, its slot takes the trial's next start, or else the next trial of the batch. All of that is tensor
code with fixed shapes, so a step can be compiled whole and replayed, and the host need not look at the device.
"""

import copy
from typing import Self

import torch
from torch import Tensor

from gcs_ray.core.solver import MAX_ITERATIONS, RUNNING
from gcs_ray.solvers.engines.course import Course
from gcs_ray.solvers.engines.derivatives import Objective
from gcs_ray.solvers.engines.descent import Descent, State, choose
from gcs_ray.solvers.engines.steps import Steps

IDLE = -1


def _cloned(state: State) -> State:
    return {name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()}


class Slots:
    """`state` has a row for each slot, whose "trial" is IDLE once none is left. `tally` has one for each trial."""

    def __init__(self, objective: Objective, steps: Steps, course: Course, count: int) -> None:
        self.objective, self._steps, self._course = objective, steps, course
        self._loss_at_zero = objective.problem.loss_at_zero.double()
        self.tally = course.new_tally()
        trials = torch.arange(count, device=objective.decoder.device)
        self.given_out = torch.full_like(trials[0], count)
        self.state = _cloned(self._begun(trials))

    def __len__(self) -> int:
        return len(self.state["trial"])

    def copy(self) -> Self:
        """Slots that go on from the same point, without touching these."""
        twin = copy.copy(self)
        twin.state, twin.tally, twin.given_out = _cloned(self.state), _cloned(self.tally), self.given_out.clone()
        return twin

    def _begun(self, trials: Tensor) -> State:
        start, zeros = self._course.start(self.tally, trials), torch.zeros_like(trials)
        state = {"trial": trials, "candidate": start.z, "z": start.z, "status": zeros + RUNNING}
        state |= {"iteration": zeros, "last": start.most, "is_new": zeros == 0}
        state |= {"loss_at_zero": self._loss_at_zero[trials], "loss": self._loss_at_zero[trials]}
        return state | self._steps.begin(start)

    def iterated(self, own: Objective) -> State:
        """The state after one iteration, where `own` has a row for each slot. A start that ends has a status."""
        old = self.state
        new = old | {"is_new": torch.zeros_like(old["is_new"])} | self._steps.iterate(own, old)
        is_running = (new["status"] == RUNNING) & ~new["is_new"]
        is_last = old["iteration"] >= new["last"]
        new["status"] = new["status"].masked_fill(is_running & is_last, MAX_ITERATIONS)
        return new | {"iteration": old["iteration"] + (is_running & ~is_last)}

    def refilled(self, state: State) -> State:
        """Enter the starts that have ended in the tally, and give their slots the next."""
        trials = state["trial"]
        has_ended = (state["status"] != RUNNING) & (trials != IDLE)
        result = Descent(state["z"], state["loss"], state["iteration"], state["status"])
        is_free = has_ended & self._course.close(self.tally, trials.where(has_ended, IDLE), result)
        waiting = self.given_out + is_free.cumsum(0) - 1
        self.given_out.add_(is_free.sum())
        trials = torch.where(is_free, waiting.where(waiting < len(self._loss_at_zero), IDLE), trials)
        return {name: choose(has_ended, value, state[name]) for name, value in self._begun(trials).items()}

    def keep(self, index: Tensor) -> None:
        """Give up all slots but these. The others must be idle."""
        self.state = {name: value[index] for name, value in self.state.items()}


def step_in_place(slots: Slots) -> None:
    """One iteration and the refill after it. The state stays in the same tensors, as replaying needs."""
    state = slots.refilled(slots.iterated(slots.objective.select(slots.state["trial"])))
    for name, value in state.items():
        slots.state[name].copy_(value)
