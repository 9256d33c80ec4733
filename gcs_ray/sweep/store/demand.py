"""How many trials each cell is to have: the spec's number, or what tuning or an adaptive rule asks for so far."""

from collections.abc import Callable, Sequence

import numpy as np

from gcs_ray.core.adaptive import Adaptive
from gcs_ray.core.scores import Score
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.spec.tuning import Contest
from gcs_ray.sweep.store.results import Store

# From a rule, a curve's values of m, each cell's successes so far and the most trials: the trials wanted in each cell.
Allocate = Callable[[Adaptive, Sequence[int], Sequence[np.ndarray], int], np.ndarray]


def _best(values: np.ndarray, score: Score) -> int:
    """The row of (candidate, trial) with the fewest failures, and among those the best mean; the first of equals."""
    with np.errstate(all="ignore"):
        losses = (np.log(values) if score.scale == "log" else values) * (1 if score.better == "lower" else -1)
        failed = np.isnan(losses) | np.isposinf(losses)
        return int(np.lexsort((np.where(failed, 0, losses).sum(1), failed.sum(1)))[0])


def _tuned_demand(plan: Plan, store: Store, done: np.ndarray, on: str) -> np.ndarray:
    """A candidate gets its reported trials once all have been tried, and only if it has won."""
    tuning, cap = plan.tuning_trials, plan.spec.settings.trials
    signal, count = plan.spec.tune and plan.spec.tune.signal, tuning.max()
    wanted = np.where((tuning > 0) & bool(signal), tuning, cap)
    values = store.values(plan.cell_ids, count, on)
    for contest in plan.contests:
        wanted[contest.reported] = tuning[contest.reported]
        if done[contest.tried, :count].all():
            wanted[contest.reported[_best(values[contest.tried], plan.scores[on])]] = cap
    return wanted


def undecided(plan: Plan, wanted: np.ndarray) -> list[Contest]:
    """Those whose winner is still to get its trials."""
    return [one for one in plan.contests if (wanted[one.reported] <= plan.tuning_trials[one.reported]).all()]


def demand(plan: Plan, store: Store, done: np.ndarray, allocate: Allocate) -> tuple[np.ndarray, np.ndarray]:
    """The trials wanted in each cell, and which (cell, trial) of those are not `done`."""
    rule, cap = plan.spec.adaptive, plan.spec.settings.trials
    wanted = _tuned_demand(plan, store, done, tune.on) if (tune := plan.spec.tune) else np.full(len(plan.cell_ids), cap)
    if rule:
        successes = plan.scores[rule.on].passes(store.values(plan.cell_ids, cap, rule.on), rule.threshold)
        # The rule sees each cell's trials up to the first gap, so the order in which they finished has no say.
        known = np.where(done.all(1), cap, done.argmin(1))
        for index, curve in enumerate(plan.curves):
            cells = plan.cells(index)
            outcomes = [row[:count] for row, count in zip(successes[cells], known[cells], strict=True)]
            wanted[cells] = allocate(rule, curve.ms, outcomes, cap)
    return wanted, (np.arange(cap) < wanted[:, None]) & ~done
