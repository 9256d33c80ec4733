"""The engine in torch: for GPUs, and for any decoder or problem. It is the oracle that faster paths are checked by."""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gcs_ray.core import iterates
from gcs_ray.core.problem import Problem
from gcs_ray.core.sizing import slot_count
from gcs_ray.core.solver import RUNNING
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.course import Course, OneStart
from gcs_ray.solvers.engines.derivatives import Objective, objective_of
from gcs_ray.solvers.engines.descent import AnnealedStart, Descent, Start, State
from gcs_ray.solvers.engines.fast_path import FastPath, fast_path_of
from gcs_ray.solvers.engines.slots import IDLE, Slots, step_in_place
from gcs_ray.solvers.engines.steps import steps_of

# Each look at a GPU's slots waits for all the work that is queued on it.
STEPS_BETWEEN_LOOKS = 32
_FEWEST_SLOTS = 8

# Told of the slots' state before an iteration and after it.
Observer = Callable[[State, State], None]


def run_in_view(slots: Slots, observe: Observer | None = None) -> None:
    """Look after every iteration, as is free on a CPU, and give up each slot as soon as it is idle."""
    own = slots.objective if len(slots) == len(slots.objective.problem) else None
    while len(slots):
        old = slots.state
        own = own or slots.objective.select(old["trial"])
        slots.state = slots.iterated(own)
        if observe:
            observe(old, slots.state)
        if (slots.state["status"] != RUNNING).any():
            slots.state = slots.refilled(slots.state)
            if not slots.state["trial"].equal(old["trial"]):
                slots.keep((slots.state["trial"] != IDLE).nonzero()[:, 0])
                own = None


def run_unseen(slots: Slots, path: FastPath | None = None, steps_between_looks: int = STEPS_BETWEEN_LOOKS) -> None:
    """Queue many steps at a time. Once the last trials are in, slots are given up whenever half are idle."""
    step = None
    while True:
        step = step or (path.stepper(slots) if path else partial(step_in_place, slots))
        began = time.monotonic()
        for _ in range(steps_between_looks):
            step()
        is_idle = slots.state["trial"] == IDLE
        busy = len(slots) - int(is_idle.sum())
        if path:
            path.seconds += time.monotonic() - began
        if not busy:
            return
        if (needed := max(busy, _FEWEST_SLOTS)) <= len(slots) // 2:
            slots.keep(is_idle.long().argsort(stable=True)[:needed])
            step = None
        elif path and path.is_due_to_fuse:
            step = None


class SlotEngine:
    def __init__(self, decoder: Decoder, problem: Problem, rule: rules.Rule, traced: bool = False) -> None:
        self._decoder, self._rule, self._traced = decoder, rule, traced
        self._objective = objective_of(decoder, problem, rule.penalty)

    def _slots(self, objective: Objective, course: Course, count: int) -> Slots:
        return Slots(objective, steps_of(self._rule, objective.decoder, course.annealing), course, count)

    def follow(self, course: Course) -> tuple[State, Tensor | None]:
        """Take every trial through its course. Returns the tally, and the last trial's losses if they are traced."""
        return self._run(self._decoder, self._objective, course)

    def descend(
        self, trials: Tensor, starts: Tensor, annealed: AnnealedStart | None = None, most: int | None = None
    ) -> Descent:
        decoder, objective = self._decoder, self._objective
        if len(trials) < len(objective.problem):
            decoder, objective = decoder.for_trials(trials), objective.select(trials)
        start = Start(starts, torch.full_like(trials, most or self._rule.max_iterations), annealed)
        with iterates.only_trials(trials):
            tally, trace = self._run(decoder, objective, OneStart(start))
        return Descent(**{name: values[:-1] for name, values in tally.items()}, trace=trace)

    @torch.no_grad()
    def _run(self, decoder: Decoder, objective: Objective, course: Course) -> tuple[State, Tensor | None]:
        count = len(objective.problem)
        losses: list[Tensor] = []

        def observe(old: State, new: State) -> None:
            trials, is_new = old["trial"], old["is_new"]
            # Where annealing ends, the same latent is evaluated again without the blur, and that loss stands.
            losses.extend(new["loss"][(trials == count - 1) & ~new["is_new"]] if self._traced else ())
            for own, steps in ((is_new, 0), (~is_new, 1)) if iterates.is_wanted() else ():
                iterates.report_iterate(
                    lambda own=own: decoder.for_trials(trials[own])(new["z"][own]), trials[own], steps
                )

        is_observed = self._traced or iterates.is_wanted()
        if self._decoder.device.type == "cpu" or is_observed:
            run_in_view(slots := self._slots(objective, course, count), observe if is_observed else None)
        elif (
            self._rule.max_iterations > 1
            and (path := fast_path_of(self._decoder, objective.problem, self._rule, course)).is_usable
        ):
            count = min(count, slot_count(self._decoder.info, rules.takes_jacobians(self._rule)))
            run_unseen(slots := self._slots(objective, course, count), path)
        else:
            # Each operation is launched by itself, which costs the same for many slots as for few.
            slots = self._slots(objective, course, count)
            run_unseen(slots, None, min(STEPS_BETWEEN_LOOKS, self._rule.max_iterations + 1))
        return slots.tally, torch.stack(losses) if losses else None
