"""How many independent trials a group is worth, when it pools cells whose trials share their random draws.

Trial t of two networks has the same signal, rows and noise, and trial t of a data set has the same image at every m.
Such trials form a cluster. The variance of a mean is taken from the clusters' totals (Korn and Graubard, 1998).
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit


def draw_sets(cells: pd.DataFrame) -> np.ndarray:
    """For each cell, a number that it shares with the cells whose trials have the same draws, or the same images."""
    absent = pd.Series(np.nan, cells.index)
    index, revision = cells.get("signal_index", absent), cells.get("draws_revision", absent).fillna(1)
    has_items = cells.get("signal_data", absent).notna() | (cells.get("signal_kind", absent) == "phantom")
    # Since revision 2, an index has draws of its own, and without one the same image recurs at every m.
    shares_images = has_items & index.isna() & (revision > 1)
    keys = {
        "seed": cells.get("seed", absent),
        "revision": revision,
        "index": index.where(revision > 1),
        "m": cells["m"].where(~shares_images),
    }
    sets: np.ndarray = pd.DataFrame(keys).groupby(list(keys), dropna=False).ngroup().to_numpy()
    return sets


class Clusters:
    """Adds up deviations from each group's mean by cluster. `lengths` bounds each cell's trial numbers."""

    def __init__(self, group: np.ndarray, draw_set: np.ndarray, lengths: np.ndarray) -> None:
        pairs, self._pair, cells = np.unique(
            np.stack([group, draw_set], 1), axis=0, return_inverse=True, return_counts=True
        )
        self._size, self._group_of_pair = group.max() + 1, pairs[:, 0]
        self._is_pooled = np.bincount(pairs[:, 0], cells > 1, self._size) > 0
        longest = np.zeros(len(pairs), np.int64)
        np.maximum.at(longest, self._pair, lengths * self._is_pooled[group])
        self._ends, self._offsets = longest.cumsum(), longest.cumsum() - longest
        self._totals, self._is_used = np.zeros(longest.sum()), np.zeros(longest.sum(), bool)
        self._counts, self._squares = np.zeros(self._size), np.zeros(self._size)

    @property
    def any(self) -> bool:
        return bool(self._is_pooled.any())

    def add(self, cell: np.ndarray, trial: np.ndarray, deviations: np.ndarray) -> None:
        """For some rows; NaN leaves one out."""
        group = self._group_of_pair[self._pair[cell]]
        kept = self._is_pooled[group] & np.isfinite(deviations)
        places = self._offsets[self._pair[cell[kept]]] + trial[kept]
        np.add.at(self._totals, places, deviations[kept])
        self._is_used[places] = True
        self._counts += np.bincount(group[kept], minlength=self._size)
        self._squares += np.bincount(group[kept], deviations[kept] ** 2, self._size)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        sums = np.concatenate([[0], values.cumsum()])
        return np.bincount(self._group_of_pair, sums[self._ends] - sums[self._offsets], self._size)

    def share_independent(self, confidence: float) -> np.ndarray:
        """For each group, the factor from its number of trials to the number of independent ones that it is worth."""
        clusters, between = self._by_group(self._is_used), self._by_group(self._totals**2)
        with np.errstate(all="ignore"):
            # Few clusters give a rough variance, which Student's t allows for.
            caution = (ndtri(0.5 + confidence / 2) / stdtrit(np.maximum(clusters - 1, 1), 0.5 + confidence / 2)) ** 2
            share = self._squares / between * (clusters - 1) / clusters * caution
            # Trials that are all alike say nothing of their dependence, so each cluster counts as one.
            share = np.where(self._squares > 1e-20, np.fmax(share, clusters / self._counts), clusters / self._counts)
        return np.where(self._is_pooled & (self._counts > 0), np.minimum(share, 1), 1.0)
