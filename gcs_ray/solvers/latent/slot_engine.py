"""The engine in torch, for any decoder, problem and device. The faster paths are tested against it.

slots.py holds the trials that are being worked on, and this file is the loop around them.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from gcs_ray.core import iterates
from gcs_ray.core.problem import Problem
from gcs_ray.core.sizing import FEWEST_SLOTS, slot_count
from gcs_ray.core.solver import RUNNING
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent.annealing import Annealing
from gcs_ray.solvers.latent.damping import DAMPING_AFTER_ANNEALING
from gcs_ray.solvers.latent.derivatives import Objective, objective_of
from gcs_ray.solvers.latent.fast_path import FastPath, fast_path_of
from gcs_ray.solvers.latent.interface import Descent, Rule, State
from gcs_ray.solvers.latent.lm import GaussNewton
from gcs_ray.solvers.latent.slots import IDLE, Slots, step_in_place

# To read anything from a GPU, the host must wait for all the work that is queued on it. So it reads only this seldom.
_STEPS_IN_A_BURST = 32

# Called with the slots' state before an iteration and after it.
Observer = Callable[[State, State], None]


def _run_step_by_step(slots: Slots, observe: Observer | None) -> None:
    """Give every trial a slot, and drop it as soon as it is idle. To read the slots that often is free on a CPU."""
    objective = slots.objective
    while len(slots):
        old = slots.state
        slots.state = slots.iterated(objective)
        if observe:
            observe(old, slots.state)
        if (slots.state.status != RUNNING).any():
            slots.state = slots.refilled(slots.state)
            slots.keep((slots.state.trial != IDLE).nonzero()[:, 0])
            objective = slots.objective.select(slots.state.trial) if len(slots) else objective


def _run_in_bursts(slots: Slots, path: FastPath | None, steps_in_a_burst: int) -> None:
    """Queue many steps on a GPU at a time. Once no trial is waiting, drop the idle slots whenever they are half."""
    step = None  # Made again whenever the number of slots changes, or the path can now be fused.
    while True:
        step = step or (path.stepper(slots) if path else partial(step_in_place, slots))
        began = time.monotonic()
        for _ in range(steps_in_a_burst):
            step()
        is_idle = slots.state.trial == IDLE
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
    trials, is_new = old.trial, old.is_new

    def signals(rows: Tensor) -> Tensor:
        return decoder.for_trials(trials[rows])(new.z[rows])

    # A start's first evaluation is its starting point, and counts as no iteration.
    for rows, steps in ((is_new, 0), (~is_new, 1)):
        iterates.report_iterate(partial(signals, rows), trials[rows], steps)


class SlotEngine:
    """An `Engine` for any rule."""

    def __init__(self, decoder: Decoder, problem: Problem, rule: Rule, traced: bool = False) -> None:
        self._decoder, self._rule, self._traced = decoder, rule, traced
        self._objective = objective_of(decoder, problem, rule.penalty)

    def descend(
        self, trials: Tensor, z: Tensor, annealing: Annealing | None = None, max_iterations: int | None = None
    ) -> Descent:
        decoder, objective = self._decoder, self._objective
        rule = cast(Any, self._rule)._replace(max_iterations=max_iterations) if max_iterations else self._rule
        if len(trials) < len(objective.problem):
            decoder, objective = decoder.for_trials(trials), objective.select(trials)
        with iterates.only_trials(trials):
            if annealing is None:
                return self._run(decoder, objective, rule, z)
            assert isinstance(rule, GaussNewton)
            annealed = self._run(decoder, objective, annealing, z)
            rule = rule._replace(first_damping=DAMPING_AFTER_ANNEALING)
            return self._run(decoder, objective, rule, annealed.z).after(annealed)

    @torch.no_grad()
    def _run(self, decoder: Decoder, objective: Objective, rule: Rule, z: Tensor) -> Descent:
        """`decoder` gives the signals for a history. The objective's own may have the operator folded into it."""
        count, new_slots = len(z), partial(Slots, objective, rule, z)
        losses: list[Tensor] = []

        def observe(old: State, new: State) -> None:
            if self._traced:
                losses.extend(new.loss[old.trial == count - 1])
            if iterates.is_wanted():
                _report_iterates(decoder, old, new)

        is_observed = self._traced or iterates.is_wanted()
        if decoder.device.type == "cpu" or is_observed:
            _run_step_by_step(slots := new_slots(count), observe if is_observed else None)
        elif rule.max_iterations > 1 and (path := fast_path_of(self._decoder, objective.problem, rule)).is_usable:
            enough = slot_count(decoder.info, rule.takes_jacobians)
            _run_in_bursts(slots := new_slots(min(count, enough)), path, _STEPS_IN_A_BURST)
        else:
            # Each operation is launched by itself, which costs the same for many slots as for few.
            _run_in_bursts(slots := new_slots(count), None, min(_STEPS_IN_A_BURST, rule.max_iterations + 1))
        z, loss, iterations, status = (values[:-1] for values in slots.results)
        return Descent(z, loss, iterations, status, torch.stack(losses) if losses else None)
