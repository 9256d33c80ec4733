"""A fixed number of slots, each of which works on one start of one trial.

When a start ends, its slot takes that trial's next start, or else the next trial of the batch. All of that is tensor
code with fixed shapes, so a step can be compiled whole and replayed, and the host need not read the device.

The slots' state has a row for each slot. Each rule adds entries of its own (see steps.py) to these:

    trial           Its position in the batch, or IDLE
    z, loss         The current latent, and its loss
    candidate       The latent that the next iteration will evaluate
    status          RUNNING until the start ends
    iteration       How many iterations the start has done
    last_iteration  The count at which it ends as MAX_ITERATIONS
    is_new          Whether the candidate is a starting point, whose evaluation is no iteration
    loss_at_zero    That of the trial's problem
"""

import copy
from typing import Self

import torch
from torch import Tensor

from gcs_ray.core.solver import MAX_ITERATIONS, RUNNING
from gcs_ray.solvers.latent.derivatives import Objective
from gcs_ray.solvers.latent.interface import Descent, State, choose
from gcs_ray.solvers.latent.start_queues import StartQueue
from gcs_ray.solvers.latent.steps import Steps

# As an index it picks the tally's spare row, and the batch's last trial, on which an idle slot computes in vain.
IDLE = -1


def _cloned(state: State) -> State:
    return {name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()}


class Slots:
    """`count` slots, which begin with the first trials of the batch.

    Attributes:
        objective: That of the whole batch.
        state: A row for each slot.
        tally: A row for each trial, in which the `queue` enters results in place.
        next_trial: The first trial that has not had a slot yet, as a tensor of no dimensions.
    """

    def __init__(self, objective: Objective, steps: Steps, queue: StartQueue, tally: State, count: int) -> None:
        self.objective, self.tally, self._steps, self._queue = objective, tally, steps, queue
        self._loss_at_zero = objective.problem.loss_at_zero.double()
        trials = torch.arange(count, device=objective.decoder.device)
        self.next_trial = torch.full_like(trials[0], count)
        self.state = _cloned(self._at_next_start(trials))

    def __len__(self) -> int:
        return len(self.state["trial"])

    def copy(self) -> Self:
        """Slots that go on from the same point, without touching these."""
        twin = copy.copy(self)
        twin.state, twin.tally, twin.next_trial = _cloned(self.state), _cloned(self.tally), self.next_trial.clone()
        return twin

    def _at_next_start(self, trials: Tensor) -> State:
        start, zeros = self._queue.next_start(self.tally, trials), torch.zeros_like(trials)
        state = {"trial": trials, "candidate": start.z, "z": start.z, "status": zeros + RUNNING}
        state |= {"iteration": zeros, "last_iteration": start.max_iterations, "is_new": zeros == 0}
        state |= {"loss_at_zero": self._loss_at_zero[trials], "loss": self._loss_at_zero[trials]}
        return state | self._steps.begin(start)

    def iterated(self, selected: Objective) -> State:
        """The state after one iteration. `selected` is the objective for the trials in the slots, in their order."""
        old = self.state
        new = old | {"is_new": torch.zeros_like(old["is_new"])} | self._steps.iterate(selected, old)
        is_running = (new["status"] == RUNNING) & ~new["is_new"]
        is_last = old["iteration"] >= new["last_iteration"]
        new["status"] = new["status"].masked_fill(is_running & is_last, MAX_ITERATIONS)
        return new | {"iteration": old["iteration"] + (is_running & ~is_last)}

    def refilled(self, state: State) -> State:
        """Enter the starts that have ended in the tally, and return the state with new starts in their slots."""
        trials = state["trial"]
        has_ended = (state["status"] != RUNNING) & (trials != IDLE)
        result = Descent(state["z"], state["loss"], state["iteration"], state["status"])
        is_free = has_ended & self._queue.enter(self.tally, trials.where(has_ended, IDLE), result)
        # The free slots take the waiting trials in order, for as long as there are any.
        waiting = self.next_trial + is_free.cumsum(0) - 1
        self.next_trial.add_(is_free.sum())
        trials = torch.where(is_free, waiting.where(waiting < len(self._loss_at_zero), IDLE), trials)
        return {name: choose(has_ended, value, state[name]) for name, value in self._at_next_start(trials).items()}

    def keep(self, index: Tensor) -> None:
        """Drop all slots but these. The others must be idle."""
        self.state = {name: value[index] for name, value in self.state.items()}


def step_in_place(slots: Slots) -> None:
    """One iteration and the refill after it. The state stays in the same tensors, as a CUDA graph needs."""
    state = slots.refilled(slots.iterated(slots.objective.select(slots.state["trial"])))
    for name, value in state.items():
        slots.state[name].copy_(value)
