"""Run a rule in torch on a whole batch: for GPUs, and for any decoder or problem.

Every trial has its own loss, state and stopping rule. A finished trial is frozen by a mask, and is dropped from the
batch at the next check. On a GPU checks are rare, because each one waits for the device.
"""

from typing import Any

import torch
from torch import Tensor

from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import MAX_ITERATIONS, RUNNING
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules, steps
from gcs_ray.solvers.engines.annealing import AnnealedStart
from gcs_ray.solvers.engines.derivatives import Objective, objective_of
from gcs_ray.solvers.engines.descent import Descent

_BEGIN: dict[type, Any] = {
    rules.Adam: steps.adam,
    rules.Negation: steps.negation,
    rules.LevenbergMarquardt: steps.levenberg_marquardt,
}


def gpu_check_interval(rule: rules.Rule) -> int:
    """Iterations between checks: few where a trial needs only a dozen in all."""
    return 4 if isinstance(rule, rules.LevenbergMarquardt) else 32


class BatchedEngine:
    def __init__(
        self, decoder: Decoder, problem: Problem, rule: rules.Rule, traced: bool = False, check_every: int | None = None
    ) -> None:
        self._objective, self._rule, self._traced = objective_of(decoder, problem, rule.penalty), rule, traced
        self._check_every = check_every or (1 if decoder.device.type == "cpu" else gpu_check_interval(rule))

    @torch.no_grad()
    def descend(self, trials: Tensor, starts: Tensor, annealed: AnnealedStart | None = None) -> Descent:
        objective, rule = self._objective, self._rule
        if len(trials) < len(objective.problem):
            objective = objective.select(trials)
        if not annealed:
            return self._iterate(objective, _BEGIN[type(rule)](objective, starts, rule), rule.max_iterations)
        first = self._iterate(objective, steps.anneal(objective, starts, annealed), annealed.schedule.steps)
        begun = _BEGIN[type(rule)](objective, first.z, rule, rules.DAMPING_AFTER_ANNEALING)
        then = self._iterate(objective, begun, rule.max_iterations)
        trace = None if first.trace is None or then.trace is None else torch.cat([first.trace[:-1], then.trace])
        return then._replace(iterations=first.iterations + then.iterations, trace=trace)

    def _iterate(self, objective: Objective, begun: steps.Begun, most: int) -> Descent:
        state, status, step = begun
        slots, count, history = torch.arange(len(status), device=status.device), torch.zeros_like(status), []
        ends = [torch.empty_like(part) for part in (state["z"], state["loss"], count, status)]
        for iteration in range(most + 1):
            if self._traced:
                history.append(state["loss"][-1].clone())
            if iteration == most:
                status = status + MAX_ITERATIONS * (status == RUNNING)
            if (iteration % self._check_every == 0 or iteration == most) and status.any():
                for end, part in zip(ends, (state["z"], state["loss"], count, status), strict=True):
                    end[slots] = part
                keep = (status == RUNNING).nonzero()[:, 0]
                if not len(keep):
                    break
                objective, state = objective.select(keep), {name: value[keep] for name, value in state.items()}
                slots, count, status = slots[keep], count[keep], status[keep]
            new, verdict = step(objective, state, iteration + 1)
            if self._check_every == 1:
                state, status, count = new, verdict, count + 1
            else:
                running = status == RUNNING
                state = new | {name: steps.choose(running, new[name], state[name]) for name in ("z", "loss")}
                status, count = torch.where(running, verdict, status), count + running
        z, loss, iterations, codes = ends
        return Descent(z, loss, iterations, codes, torch.stack(history[: int(iterations[-1]) + 1]) if history else None)
