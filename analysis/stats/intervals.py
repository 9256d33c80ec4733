"""Confidence intervals, over arrays with one entry per group. A group that is too small gets NaN.

Counts need not be whole numbers, since trials that depend on each other count for less.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv, ndtri, stdtr, stdtrit

Interval = tuple[np.ndarray, np.ndarray]


class Sample(NamedTuple):
    """What the intervals of a mean and an SD need to know about each group's values.

    Attributes:
        mean: Their mean.
        error: Its standard error.
        units: The effective number of independent units behind that.
        skewness: The skewness of the units' means.
        sd: The standard deviation of the values.
        size: How many independent values they are worth.
        kurtosis: Their kurtosis, which is 3 for a normal distribution.
        failed: The share of them that are in the mode of failures.
        gap: The failures' mean less that of the recovered trials; NaN unless there are both.
    """

    mean: np.ndarray
    error: np.ndarray
    units: np.ndarray
    skewness: np.ndarray
    sd: np.ndarray
    size: np.ndarray
    kurtosis: np.ndarray
    failed: np.ndarray
    gap: np.ndarray


def _exact_lower_end(events: np.ndarray, trials: np.ndarray, tail: float) -> np.ndarray:
    """The lower end of Clopper and Pearson's interval for a share."""
    with np.errstate(all="ignore"):
        return np.where(events > 0, betaincinv(events, trials - events + 1, tail), 0.0)


def wilson(successes: np.ndarray, trials: np.ndarray, confidence: float = 0.95) -> Interval:
    """Wilson's interval for a share. At 95% it can cover only 84%, so it is widened to hold the exact 92% one."""
    z = ndtri(0.5 + confidence / 2)
    n = np.where(trials > 0, trials, np.nan)

    def lower_end(events: np.ndarray) -> np.ndarray:
        usual = (events + z**2 / 2 - z * np.sqrt(events * (n - events).clip(min=0) / n + z**2 / 4)) / (n + z**2)
        return np.minimum(usual, _exact_lower_end(events, n, 0.8 * (1 - confidence))).clip(min=0)

    return lower_end(successes), 1 - lower_end((n - successes).clip(min=0))


def student(units: np.ndarray, mean: np.ndarray, error: np.ndarray, confidence: float = 0.95) -> Interval:
    """Student's interval for a mean with this standard error."""
    half = stdtrit(np.maximum(units - 1, 1), 0.5 + confidence / 2) * error
    return mean - half, mean + half


def student_p_value(units: np.ndarray, mean: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The two-sided p-value for a mean of zero. Values that are all zero have 1."""
    with np.errstate(all="ignore"):
        t = np.where((mean == 0) & (error == 0), 0, abs(mean) / error)
    p_value: np.ndarray = 2 * stdtr(np.maximum(units - 1, 1), -t)
    return p_value


def _failure_shares(sample: Sample, confidence: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of failures, and the ends of its exact interval.

    This is used only where both modes were seen. One trial of each is then certain, so it is not counted as evidence.
    """
    n, failures, tail = sample.size, sample.failed * sample.size, (1 - confidence) / 2
    return (
        sample.failed,
        _exact_lower_end(failures - 1, n - 1, tail),
        1 - _exact_lower_end(n - failures - 1, n - 1, tail),
    )


def mean_interval(sample: Sample, confidence: float = 0.95) -> Interval:
    """Student's interval, longer on the side of a long tail, and wide enough for any plausible share of failures."""
    mean, sd, gap = sample.mean, sample.sd, sample.gap
    half = student(sample.units, mean, sample.error, confidence)[1] - mean
    # The first term of the Cornish-Fisher expansion, doubled because small samples understate their skewness.
    z = ndtri(0.5 + confidence / 2)
    lean = half * 2 * sample.skewness * (2 * z**2 + 1) / (6 * z * np.sqrt(sample.units))
    share, least, most = _failure_shares(sample, confidence)
    # With two modes, the margins for the spread within them and for their shares add as squares (Zou and Donner).
    within = half * np.sqrt((1 - share * (1 - share) * gap**2 / sd**2).clip(min=0))
    below, above = np.sort([gap * (least - share), gap * (most - share)], axis=0)
    has_both = np.isfinite(gap) & np.isfinite(half)
    down = np.where(has_both, np.fmax(half, np.hypot(within, below)), half - np.minimum(lean, 0))
    up = np.where(has_both, np.fmax(half, np.hypot(within, above)), half + np.maximum(lean, 0))
    return mean - down, mean + up


def sd_interval(sample: Sample, confidence: float = 0.95) -> Interval:
    """Bonett's interval, allowing for more kurtosis, and wide enough for any plausible share of failures."""
    z, sd = ndtri(0.5 + confidence / 2), sample.sd
    n = np.where(sample.size > max(z, 3), sample.size, np.nan)
    widening = n / (n - z)
    # A small sample understates its kurtosis. The allowance was set by simulation, and fades as the sample grows.
    half = z * widening * np.sqrt((sample.kurtosis + 12 / n - (n - 3) / n) / (n - 1))
    low, high = sd * np.sqrt(widening * np.exp(-half)), sd * np.sqrt(widening * np.exp(half))
    share, least, most = _failure_shares(sample, confidence)
    within = (sd**2 - share * (1 - share) * sample.gap**2 * n / (n - 1)).clip(min=0)
    narrowest, widest = np.minimum(least * (1 - least), most * (1 - most)), np.clip(0.5, least, most)
    # The modes' own spread is uncertain too, by Bonett's factor.
    low_with_modes = np.sqrt(within * (low / sd) ** 2 + narrowest * sample.gap**2)
    high_with_modes = np.sqrt(within + widest * (1 - widest) * sample.gap**2)
    low, high = np.where(np.isfinite(n), [np.fmin(low, low_with_modes), np.fmax(high, high_with_modes)], np.nan)
    return low, high


def paired_difference(only_a: np.ndarray, only_b: np.ndarray, pairs: np.ndarray, confidence: float = 0.95) -> Interval:
    """Bonett and Price's interval for a's success rate less b's, from the pairs in which they disagree."""
    a, b = (only_a + 1) / (pairs + 2), (only_b + 1) / (pairs + 2)
    half = ndtri(0.5 + confidence / 2) * np.sqrt((a + b - (a - b) ** 2) / (pairs + 2))
    return np.maximum(a - b - half, -1), np.minimum(a - b + half, 1)


def mcnemar(only_a: np.ndarray, only_b: np.ndarray) -> np.ndarray:
    """The exact two-sided p-value for equal success rates."""
    only_a, only_b = (np.rint(count).astype(int) for count in (only_a, only_b))
    return np.minimum(2 * bdtr(np.minimum(only_a, only_b), only_a + only_b, 0.5), 1.0)
