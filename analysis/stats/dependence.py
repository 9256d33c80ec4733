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
    # From revision 2 of the draws, each `index` has its own draws; and without one, trial t has one image at every m.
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
    """The totals, by cluster, of the trials' deviations from their group's mean.

    A cluster is the trials of one group with the same number and the same set of draws. The arguments have an entry
    for each cell: its group, its number from `draw_sets`, and one more than its highest trial number.
    """

    def __init__(self, group: np.ndarray, draw_set: np.ndarray, lengths: np.ndarray) -> None:
        # A block is the cells of one group that share their draws. It has a cluster for each trial number.
        blocks, self._block_of_cell, cell_counts = np.unique(
            np.stack([group, draw_set], 1), axis=0, return_inverse=True, return_counts=True
        )
        self._size, self._group_of_block = group.max() + 1, blocks[:, 0]
        self._is_dependent = np.bincount(self._group_of_block, cell_counts > 1, self._size) > 0
        # The clusters of all blocks lie end to end in one array. Groups of independent trials need none.
        sizes = np.zeros(len(blocks), np.int64)
        np.maximum.at(sizes, self._block_of_cell, lengths * self._is_dependent[group])
        self._starts, self._ends = sizes.cumsum() - sizes, sizes.cumsum()
        self._totals, self._is_used = np.zeros(sizes.sum()), np.zeros(sizes.sum(), bool)
        self._counts, self._squares = np.zeros(self._size), np.zeros(self._size)

    @property
    def any_dependent(self) -> bool:
        """Whether any group has trials that share their draws."""
        return bool(self._is_dependent.any())

    def add(self, cell: np.ndarray, trial: np.ndarray, deviations: np.ndarray) -> None:
        """Add some rows. One whose deviation is NaN is left out."""
        block = self._block_of_cell[cell]
        group = self._group_of_block[block]
        kept = self._is_dependent[group] & np.isfinite(deviations)
        places = self._starts[block[kept]] + trial[kept]
        np.add.at(self._totals, places, deviations[kept])
        self._is_used[places] = True
        self._counts += np.bincount(group[kept], minlength=self._size)
        self._squares += np.bincount(group[kept], deviations[kept] ** 2, self._size)

    def _sum_by_group(self, of_clusters: np.ndarray) -> np.ndarray:
        sums = np.concatenate([[0], of_clusters.cumsum()])
        return np.bincount(self._group_of_block, sums[self._ends] - sums[self._starts], self._size)

    def efficiency(self, confidence: float) -> np.ndarray:
        """For each group, its effective sample size divided by its number of trials. It is 1 for independent trials."""
        clusters, between = self._sum_by_group(self._is_used), self._sum_by_group(self._totals**2)
        with np.errstate(all="ignore"):
            # Few clusters give a rough variance, which Student's t allows for.
            caution = (ndtri(0.5 + confidence / 2) / stdtrit(np.maximum(clusters - 1, 1), 0.5 + confidence / 2)) ** 2
            estimate = self._squares / between * (clusters - 1) / clusters * caution
            # At worst a cluster is worth one trial. That is also assumed where all trials are alike.
            least = clusters / self._counts
            estimate = np.where(self._squares > 1e-20, np.fmax(estimate, least), least)
        return np.where(self._is_dependent & (self._counts > 0), np.minimum(estimate, 1), 1.0)
