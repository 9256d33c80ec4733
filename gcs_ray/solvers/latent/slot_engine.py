"""The engine in torch, for any decoder, problem and device. The faster paths are tested against it.

slots.py holds the trials that are being worked on, and steps.py their iteration. This file is the loop around both.
"""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gcs_ray.core import iterates
from gcs_ray.core.problem import Problem
from gcs_ray.core.sizing import FEWEST_SLOTS, slot_count
from gcs_ray.core.solver import RUNNING
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent import rules
from gcs_ray.solvers.latent.derivatives import Objective, objective_of
from gcs_ray.solvers.latent.fast_path import FastPath, fast_path_of
from gcs_ray.solvers.latent.interface import AnnealedStart, Descent, Start, State
from gcs_ray.solvers.latent.slots import IDLE, Slots, step_in_place
from gcs_ray.solvers.latent.start_queues import OneStart, StartQueue
from gcs_ray.solvers.latent.steps import steps_of
from gcs_ray.solvers.latent.tally import blank_tally, without_spare_row

# To read anything from a GPU, the host must wait for all the work that is queued on it. So it reads only this seldom.
_STEPS_IN_A_BURST = 32

# Called with the slots' state before an iteration and after it.
Observer = Callable[[State, State], None]


def _run_step_by_step(slots: Slots, observe: Observer | None) -> None:
    """Read the slots after every iteration, which is free on a CPU, and drop each slot as soon as it is idle."""
    # The objective for the trials that are in the slots. It is selected again only when they change.
    objective = slots.objective if len(slots) == len(slots.objective.problem) else None
    while len(slots):
        old = slots.state
        objective = objective or slots.objective.select(old["trial"])
        slots.state = slots.iterated(objective)
        if observe:
            observe(old, slots.state)
        if (slots.state["status"] != RUNNING).any():
            slots.state = slots.refilled(slots.state)
            if not slots.state["trial"].equal(old["trial"]):
                slots.keep((slots.state["trial"] != IDLE).nonzero()[:, 0])
                objective = None


def _run_in_bursts(slots: Slots, path: FastPath | None, steps_in_a_burst: int) -> None:
    """Queue many steps on a GPU at a time. Once no trial is waiting, drop the idle slots whenever they are half."""
    step = None  # Made again whenever the number of slots changes, or the path can now be fused.
    while True:
        step = step or (path.stepper(slots) if path else partial(step_in_place, slots))
        began = time.monotonic()
        for _ in range(steps_in_a_burst):
            step()
        is_idle = slots.state["trial"] == IDLE
        busy = len(slots) - int(is_idle.sum())
        if path:
            path.seconds += time.monotonic() - began
        if not busy:
            return
        if (needed := max(busy, FEWEST_SLOTS)) <= len(slots) // 2:
            slots.keep(is_idle.long().argsort(stable=True)[:needed])
            step = None
        elif path and path.is_due_to_fuse:
            step = None


def _report_iterates(decoder: Decoder, old: State, new: State) -> None:
    trials, is_new = old["trial"], old["is_new"]

    def signals(rows: Tensor) -> Tensor:
        return decoder.for_trials(trials[rows])(new["z"][rows])

    # A start's first evaluation is its starting point, and counts as no iteration.
    for rows, steps in ((is_new, 0), (~is_new, 1)):
        iterates.report_iterate(partial(signals, rows), trials[rows], steps)


class SlotEngine:
    """An `Engine`, which can also `work_through` several starts for each trial without stopping between them."""

    def __init__(self, decoder: Decoder, problem: Problem, rule: rules.Rule, traced: bool = False) -> None:
        self._decoder, self._rule, self._traced = decoder, rule, traced
        self._objective = objective_of(decoder, problem, rule.penalty)

    def work_through(self, queue: StartQueue, tally: State) -> Tensor | None:
        """Run the whole batch's starts, and enter them in `tally`. If traced, returns the last trial's losses."""
        return self._run(self._decoder, self._objective, queue, tally)

    def descend(
        self, trials: Tensor, starts: Tensor, annealed: AnnealedStart | None = None, max_iterations: int | None = None
    ) -> Descent:
        decoder, objective = self._decoder, self._objective
        if len(trials) < len(objective.problem):
            decoder, objective = decoder.for_trials(trials), objective.select(trials)
        start = Start(starts, torch.full_like(trials, max_iterations or self._rule.max_iterations), annealed)
        tally = blank_tally(starts[:, 0], decoder.k)
        with iterates.only_trials(trials):
            trace = self._run(decoder, objective, OneStart(start), tally)
        return Descent(**without_spare_row(tally), trace=trace)

    @torch.no_grad()
    def _run(self, decoder: Decoder, objective: Objective, queue: StartQueue, tally: State) -> Tensor | None:
        """`decoder` gives the signals for a history. The objective's own may have the operator folded into it."""
        rule, count = self._rule, len(objective.problem)
        new_slots = partial(Slots, objective, steps_of(rule, objective.decoder, queue.annealing), queue, tally)
        losses: list[Tensor] = []

        def observe(old: State, new: State) -> None:
            if self._traced:
                # Where annealing ends, the same latent is evaluated again without the blur. Only that loss is kept.
                losses.extend(new["loss"][(old["trial"] == count - 1) & ~new["is_new"]])
            if iterates.is_wanted():
                _report_iterates(decoder, old, new)

        is_observed = self._traced or iterates.is_wanted()
        if decoder.device.type == "cpu" or is_observed:
            _run_step_by_step(new_slots(count), observe if is_observed else None)
        elif (
            rule.max_iterations > 1 and (path := fast_path_of(self._decoder, objective.problem, rule, queue)).is_usable
        ):
            enough = slot_count(decoder.info, rules.takes_jacobians(rule))
            _run_in_bursts(new_slots(min(count, enough)), path, _STEPS_IN_A_BURST)
        else:
            # Each operation is launched by itself, which costs the same for many slots as for few.
            _run_in_bursts(new_slots(count), None, min(_STEPS_IN_A_BURST, rule.max_iterations + 1))
        return torch.stack(losses) if losses else None
