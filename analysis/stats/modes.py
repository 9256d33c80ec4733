"""Errors often have two modes, many decades apart: the trials that were recovered, and those that failed.

If a cell happens to have trials of only one mode, its mean looks far more certain than it is. This finds such cells.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats.scoring import Criterion, outcomes, values_of
from gcs_analysis.stats.study import has_real_signals, is_trivially_exact
from gcs_analysis.stats.sums import GroupSums
from gcs_ray.core.scores import SCORES

_NEARLY_EXACT = 1e-3
# Groups are of a similar m if it differs by no more than this factor.
_SIMILAR_M = 1.5


class AtRisk(NamedTuple):
    """For each group, whether a trial of the mode that was not seen would move its `mean` far, and its `sd`."""

    mean: np.ndarray
    sd: np.ndarray


def is_recovered(rows: pd.DataFrame, criterion: Criterion, is_real: np.ndarray) -> np.ndarray:
    """Which rows are in the mode of small errors. `is_real` says which cells have real signals.

    Under noise, an error of about the noise's size is as good as a success. A real signal must be recovered nearly
    exactly, since otherwise its errors have a single mode, wherever the threshold lies.
    """
    state, rre = outcomes(rows, criterion), rows["rre"].to_numpy()
    recovered = state.success | state.finished & (rre < 10 * rows["true_residual"].to_numpy())
    return np.where(is_real[rows["cell"]], state.success & (rre < _NEARLY_EXACT), recovered)


def _sum_nearby(values: np.ndarray, m: np.ndarray) -> np.ndarray:
    """For each group, the sum of the values of all groups of a similar m."""
    order = m.argsort()
    totals = np.concatenate([[0], values[order].cumsum()])
    first, last = np.searchsorted(m[order], m / _SIMILAR_M), np.searchsorted(m[order], _SIMILAR_M * m, "right")
    sums: np.ndarray = totals[last] - totals[first]
    return sums


def may_hide_a_mode(trials: Trials, groups: Groups, criterion: Criterion, confidence: float) -> AtRisk:
    """Which groups' statistics would move far with one trial of a mode that is too rare to have been seen.

    Without noise, that is assumed once any recovery is exact. Under noise, errors often have a single mode, so it is
    assumed only as far as groups of a similar m show both.
    """
    sums, is_real = GroupSums(len(groups.keys)), has_real_signals(groups.cells)
    for rows in trials.pieces(criterion.on, "true_residual"):
        state, won = outcomes(rows, criterion), is_recovered(rows, criterion, is_real)
        logs = np.where(state.finished, np.log(values_of(rows, "rre", SCORES["rre"])), 0)
        group, is_noisy = groups.of_cell[rows["cell"]], (rows["true_residual"] > 0).to_numpy()
        sums.add(group, count=state.finished, wins=won, noisy=is_noisy)
        sums.add(group, logs=logs * won, squares=logs**2 * won, logs_of_failures=logs * ~won)
    count, wins, m = sums["count"], sums["wins"], groups.cells["m"].groupby(groups.of_cell).min().to_numpy()
    with np.errstate(all="ignore"):
        # The mean of log rre over the recovered trials, and its standard error.
        mean = sums["logs"] / wins
        standard_error = np.sqrt((sums["squares"] / wins - mean**2).clip(min=0) / count)
        # Failures may be this common and yet not have been seen. Each has a log rre of about 0.
        unseen_share = -np.log(1 - confidence) / count
        is_sensitive = (wins > 0) & ~(-unseen_share * mean <= 2 * standard_error)
        # How far the failures that were seen at a similar m would move this group's mean and variance.
        gap = np.where(is_sensitive & (wins < count), sums["logs_of_failures"] / (count - wins) - mean, 0)
        trials_nearby = _sum_nearby(count * is_sensitive, m)
        mean_shift, variance_shift = (_sum_nearby((count - wins) * gap**power, m) / trials_nearby for power in (1, 2))
        in_standard_errors = [mean_shift / standard_error, variance_shift / (standard_error**2 * np.sqrt(2 * count))]
    # A group with no recovered trial is at risk if others show that recovery can happen.
    is_compressed = np.bincount(groups.of_cell, ~is_trivially_exact(groups.cells)) > 0
    with_noise = np.where(wins > 0, is_sensitive & (np.array(in_standard_errors) > 0.5), mean_shift > 0)
    without_noise = np.where(wins > 0, is_sensitive, (is_sensitive & is_compressed).any())
    return AtRisk(*np.where(sums["noisy"] > 0, with_noise, without_noise))
