"""Where an adaptive sweep spends its trials: in the cells that still decide where the transition lies.

Every round looks only at the trials that earlier rounds asked for. The rounds can therefore be replayed
from stored outcomes, and neither an interruption nor the number of workers changes the final trials.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from gcs_analysis.stats.transition import ADAPTIVE_WIDENING, crossing
from gcs_ray.core.adaptive import Adaptive

# Each round is a barrier, so it must add a fair share; a large one overshoots, or aims at a wrong guess.
_LEAST_GROWTH, _MOST_GROWTH = 1.2, 2.0
# Steering and stopping by the 95% interval alone would keep its misses, and stop on its lucky draws.
_CAUTIOUS = 0.995
# This part of a round is spread evenly, so that the cells at the edge of the interval are not starved.
_EVEN_SHARE = 0.15
# This many trials, all alike, show a jump in the curve, which only a finer grid can locate.
_ENOUGH_FOR_A_JUMP = 60


def adaptive_trials(rule: Adaptive, ms: Sequence[int], outcomes: Sequence[np.ndarray], cap: int) -> np.ndarray:
    """The total number of trials wanted in each cell of one curve, none above `cap`.

    `outcomes[i]` is the success of trials 0, 1, ... at `ms[i]`. The curve is finished when no cell has
    fewer outcomes than is wanted.
    """
    grid = np.asarray(ms, dtype=float)
    stored = np.array([len(cell) for cell in outcomes])
    counts = np.full(len(grid), min(rule.start, cap))
    while (counts <= stored).all():
        wins = np.array([np.count_nonzero(cell[:n]) for cell, n in zip(outcomes, counts, strict=True)])
        following = _next_round(rule, grid, wins, counts, cap)
        if (following == counts).all():
            break
        counts = following
    return counts


def _next_round(rule: Adaptive, grid: np.ndarray, wins: np.ndarray, counts: np.ndarray, cap: int) -> np.ndarray:
    wide = crossing(grid, wins, counts, rule.level, _CAUTIOUS)
    if wide.high <= grid.min() or wide.low >= grid.max():
        return counts
    shortfall = wide.precision * ADAPTIVE_WIDENING * ndtri(0.975) / ndtri(0.5 + _CAUTIOUS / 2) / rule.precision
    if shortfall <= 1 and crossing(grid, wins, counts, rule.level, adaptive=True).precision <= rule.precision:
        return counts
    weights = _weights(grid, max(wide.low, grid.min()), min(wide.high, grid.max()))
    alike = (weights > 0) & ((wins == 0) | (wins == counts))
    if (weights > 0).sum() == 2 and (counts[alike] >= _ENOUGH_FOR_A_JUMP).any():
        return counts
    deciding = (weights > 0) & (counts < cap)
    if not deciding.any():
        return counts
    shares = (1 - _EVEN_SHARE) * weights[deciding] / weights[deciding].sum() + _EVEN_SHARE / deciding.sum()
    # The shortfall is not squared: trials that move to the right cells narrow the interval faster than that.
    total = np.clip(shortfall, _LEAST_GROWTH, _MOST_GROWTH) * counts[deciding].sum()
    following = counts.copy()
    following[deciding] = np.clip(np.ceil(total * shares), counts[deciding], cap)
    return following


def _weights(grid: np.ndarray, low: float, high: float) -> np.ndarray:
    """Each cell's part in interpolating the curve between `low` and `high`."""
    ordered = np.sort(grid)
    places = np.union1d(np.linspace(low, high, 64), ordered[(ordered > low) & (ordered < high)])
    return np.array([np.interp(places, ordered, ordered == m).mean() for m in grid])
