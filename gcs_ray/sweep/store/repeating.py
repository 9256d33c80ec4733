"""How to compute stored trials again, and whether they came out the same."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gcs_ray.storage.schema import complete
from gcs_ray.sweep.spec.curve import listing
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.results import Store

# Relative and absolute. One machine repeats a batch to the bit. Another rounds float32 differently, and may therefore
# stop a solver an iteration sooner. A relative error of about 1e-6 or less is all rounding, on any machine.
ON_ONE_MACHINE, ON_ANY_MACHINE = (1e-6, 1e-6), (1e-3, 5e-6)


def numbers(rows: pa.Table | pa.RecordBatch, columns: Sequence[str]) -> np.ndarray:
    """An array (row, column), with NaN for what is null."""
    table = complete(pa.table(rows), columns)
    return np.stack([table[name].cast(pa.float64()).to_numpy() for name in columns], axis=1)


def differ(stored: np.ndarray, again: np.ndarray, tolerances: tuple[float, float]) -> np.ndarray:
    found: np.ndarray = ~np.isclose(again, stored, *tolerances, equal_nan=True)
    return found


class Companies:
    """Finds the `Batch.company` in which stored rows of a plan were solved.

    Format 2 did not record it. But it shared out a batch's time by iterations, so the rows of one batch are those with
    the same seconds for each iteration.
    """

    def __init__(self, plan: Plan, store: Store) -> None:
        self._plan, self._store = plan, store
        self._of_format_2: dict[int, dict[tuple[int, int], str]] = {}

    def _by_seconds(self, index: int) -> dict[tuple[int, int], str]:
        """The company of each stored trial of one curve, by its m and number."""
        grid = self._plan.cell_ids[self._plan.cells(index)], self._plan.trials
        rates = self._store.values(*grid, "seconds") / (np.nan_to_num(self._store.values(*grid, "iterations")) + 1)
        order = np.argsort(rates, axis=None)[: np.isfinite(rates).sum()]
        gaps = np.flatnonzero(np.diff(rates.flat[order]) > 1e-12 * rates.flat[order[1:]]) + 1
        found: dict[tuple[int, int], str] = {}
        for batch in np.split(order, gaps):
            cells, trials = np.divmod(np.sort(batch), self._plan.trials)
            ms = np.take(self._plan.curves[index].ms, cells)
            found |= dict.fromkeys(zip(ms.tolist(), trials.tolist(), strict=True), listing(ms, trials))
        return found

    def of(self, index: int, rows: pa.Table) -> np.ndarray:
        """For each of these rows of the curve with this `index`; an empty string where the batch has no effect."""
        found = [company or "" for company in rows["batch"].to_pylist()]
        if not self._plan.curves[index].ignores_batch and not all(found):
            if index not in self._of_format_2:
                self._of_format_2[index] = self._by_seconds(index)
            trials = zip(rows["m"].to_pylist(), rows["trial"].to_pylist(), strict=True)
            found = [one or self._of_format_2[index].get(trial, "") for one, trial in zip(found, trials, strict=True)]
        return np.array(found, object)
