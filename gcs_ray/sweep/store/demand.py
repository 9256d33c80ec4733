"""How many trials each cell is to have: the spec's number, or what its adaptive rule asks for so far."""

from collections.abc import Callable, Sequence

import numpy as np

from gcs_ray.core.adaptive import Adaptive
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.results import Store

# From a rule, a curve's values of m, each cell's successes so far and the most trials: the trials wanted in each cell.
Allocate = Callable[[Adaptive, Sequence[int], Sequence[np.ndarray], int], np.ndarray]


def demand(plan: Plan, store: Store, done: np.ndarray, allocate: Allocate) -> tuple[np.ndarray, np.ndarray]:
    """The trials wanted in each cell, and which (cell, trial) of those are not `done`."""
    rule, cap = plan.spec.adaptive, plan.spec.settings.trials
    wanted = np.full(len(plan.cell_ids), cap)
    if rule:
        successes = plan.scores[rule.on].passes(store.values(plan.cell_ids, cap, rule.on), rule.threshold)
        # The rule sees each cell's trials up to the first gap, so the order in which they finished has no say.
        known = np.where(done.all(1), cap, done.argmin(1))
        for index, curve in enumerate(plan.curves):
            cells = plan.cells(index)
            outcomes = [row[:count] for row, count in zip(successes[cells], known[cells], strict=True)]
            wanted[cells] = allocate(rule, curve.ms, outcomes, cap)
    return wanted, (np.arange(cap) < wanted[:, None]) & ~done
