"""How many trials each cell is to have: the spec's number, or what tuning or an adaptive rule asks for so far."""

from collections.abc import Callable, Sequence

import numpy as np

from gcs_ray.core.adaptive import Adaptive
from gcs_ray.core.scores import Score
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.spec.tuning import Tune, TuningGroup
from gcs_ray.sweep.store.results import Store

# Takes the rule, a curve's values of m, each cell's successes so far and the most trials that a cell may have. Returns
# the trials wanted in each cell. It is passed in because it belongs to the analysis, which this layer may not import.
Allocate = Callable[[Adaptive, Sequence[int], Sequence[np.ndarray], int], np.ndarray]


def _best(values: np.ndarray, score: Score) -> int:
    """Given scores (candidate, trial), the candidate with the fewest failures, then the best mean, then the first."""
    with np.errstate(all="ignore"):
        losses = (np.log(values) if score.scale == "log" else values) * (1 if score.better == "lower" else -1)
        failed = np.isnan(losses) | np.isposinf(losses)
        return int(np.lexsort((np.where(failed, 0, losses).sum(1), failed.sum(1)))[0])


def _tuned_demand(plan: Plan, store: Store, done: np.ndarray, tune: Tune) -> np.ndarray:
    """The trials wanted in each cell. Only a group's winner gets reported trials, once all its tuning is done."""
    tuning, cap = plan.tuning_trials, plan.spec.settings.trials
    count = tuning.max()
    wanted = np.where(tuning > 0, tuning, cap) if tune.signal else np.full(len(tuning), cap)
    values, score = store.values(plan.cell_ids, count, tune.on), plan.scores[tune.on]
    for group in plan.tuning_groups:
        wanted[group.reported_cells] = tuning[group.reported_cells]
        if done[group.tuning_cells, :count].all():
            wanted[group.reported_cells[_best(values[group.tuning_cells], score)]] = cap
    return wanted


def undecided(plan: Plan, wanted: np.ndarray) -> list[TuningGroup]:
    """The groups of candidates that have no winner yet."""
    is_only_tuning = wanted <= plan.tuning_trials
    return [group for group in plan.tuning_groups if is_only_tuning[group.reported_cells].all()]


def demand(plan: Plan, store: Store, done: np.ndarray, allocate: Allocate) -> tuple[np.ndarray, np.ndarray]:
    """The trials wanted in each cell, and which (cell, trial) of those are not `done`."""
    rule, cap = plan.spec.adaptive, plan.spec.settings.trials
    wanted = _tuned_demand(plan, store, done, tune) if (tune := plan.spec.tune) else np.full(len(plan.cell_ids), cap)
    if rule:
        successes = plan.scores[rule.on].passes(store.values(plan.cell_ids, cap, rule.on), rule.threshold)
        # The rule sees each cell's trials up to the first gap, so the order in which they finished has no effect.
        known = np.where(done.all(1), cap, done.argmin(1))
        for index, curve in enumerate(plan.curves):
            cells = plan.cells(index)
            outcomes = [row[:count] for row, count in zip(successes[cells], known[cells], strict=True)]
            wanted[cells] = allocate(rule, curve.ms, outcomes, cap)
    return wanted, (np.arange(cap) < wanted[:, None]) & ~done
