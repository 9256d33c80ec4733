"""Each group's success rate, and the mean and SD of a score, with intervals. Only sums over the rows are kept."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats import intervals
from gcs_analysis.stats.dependence import Clusters, draw_sets
from gcs_analysis.stats.scoring import Criterion, outcomes, require_judged, values_of
from gcs_analysis.stats.study import has_real_signals, is_trivially_exact
from gcs_ray.core.errors import require_choice
from gcs_ray.core.scores import SCORES

NO_INTERVAL = (
    "A mean or SD has no interval where all of a cell's trials ended alike, but one that ended otherwise would move it "
    "far. Quote the success rate there."
)
_NEARLY_EXACT = 1e-3


class _Sums(defaultdict[str, np.ndarray]):
    def __init__(self, size: int) -> None:
        super().__init__(lambda: np.zeros(size))
        self._size = size

    def add(self, group: np.ndarray, **weights: np.ndarray) -> None:
        for name, weight in weights.items():
            self[name] += np.bincount(group, weight, self._size)


def _share_independent(
    trials: Trials,
    groups: Groups,
    confidence: float,
    deviations: Callable[[], Iterator[tuple[pd.DataFrame, np.ndarray]]],
) -> np.ndarray:
    if len(groups.keys) == len(groups.cells):
        return np.ones(len(groups.keys))
    lengths = np.zeros(len(groups.cells), np.int64)
    for rows in trials.pieces():
        np.maximum.at(lengths, rows["cell"].to_numpy(), rows["trial"].to_numpy() + 1)
    clusters = Clusters(groups.of_cell, draw_sets(groups.cells), lengths)
    for rows, values in deviations() if clusters.any else ():
        clusters.add(rows["cell"].to_numpy(), rows["trial"].to_numpy(), values)
    return clusters.share_independent(confidence)


def success_columns(trials: Trials, groups: Groups, criterion: Criterion, confidence: float = 0.95) -> pd.DataFrame:
    """`attrs["share"]` has the factor from each group's trials to the independent ones that they are worth."""
    sums, done = _Sums(len(groups.keys)), np.zeros(len(groups.cells))
    for rows in trials.pieces(criterion.on):
        state = outcomes(rows, criterion)
        sums.add(groups.of_cell[rows["cell"]], **vars(state))
        done += np.bincount(rows["cell"], state.done, len(done))
    broken = (sums["error"] + sums["nan"]).sum()
    require_judged(criterion, sums["done"].sum() - broken, sums["judged"].sum() - broken)
    rate = sums["success"] / np.where(sums["judged"] > 0, sums["judged"], np.nan)

    def deviations() -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        for rows in trials.pieces(criterion.on):
            state = outcomes(rows, criterion)
            yield rows, np.where(state.judged, state.success - rate[groups.of_cell[rows["cell"]]], np.nan)

    share = _share_independent(trials, groups, confidence, deviations)
    low, high = intervals.wilson(share * sums["success"], share * sums["judged"], confidence)
    left = np.bincount(groups.of_cell, np.maximum(groups.cells["planned"].to_numpy() - done, 0))
    counts = {
        "trials": sums["judged"],
        "pending": left,
        "errors": sums["error"],
        "nans": sums["nan"],
        "successes": sums["success"],
    }
    table = pd.DataFrame(counts).astype(int).assign(success=rate, success_low=low, success_high=high)
    table.attrs["share"] = tuple(share)
    return table


def _is_recovered(rows: pd.DataFrame, criterion: Criterion, is_real: np.ndarray) -> np.ndarray:
    """Which of the two modes each row is in. Under noise, an error of about its size is as good as a success.

    The errors of real signals, for each cell that `is_real`, have one mode unless a recovery is nearly exact.
    """
    state, rre = outcomes(rows, criterion), rows["rre"].to_numpy()
    recovered = state.success | state.finished & (rre < 10 * rows["true_residual"].to_numpy())
    return np.where(is_real[rows["cell"]], state.success & (rre < _NEARLY_EXACT), recovered)


def _sum_nearby(values: np.ndarray, m: np.ndarray) -> np.ndarray:
    """For each group, the sum over the groups whose m is within a factor of 1.5 of its own."""
    order = m.argsort()
    totals = np.concatenate([[0], values[order].cumsum()])
    sums: np.ndarray = totals[np.searchsorted(m[order], 1.5 * m, "right")] - totals[np.searchsorted(m[order], m / 1.5)]
    return sums


def may_hide_a_mode(trials: Trials, groups: Groups, criterion: Criterion, confidence: float) -> np.ndarray:
    """Whether a trial of the other mode, too rare to have been seen, would move each group's mean; and then its SD.

    Without noise that is always feared once some recoveries are exact. Under noise, errors often have one mode, so it
    is feared only as far as groups of a similar m show both.
    """
    sums, is_real = _Sums(len(groups.keys)), has_real_signals(groups.cells)
    for rows in trials.pieces(criterion.on, "true_residual"):
        state, won = outcomes(rows, criterion), _is_recovered(rows, criterion, is_real)
        logs = np.where(state.finished, np.log(values_of(rows, "rre", SCORES["rre"])), 0)
        group, is_noisy = groups.of_cell[rows["cell"]], (rows["true_residual"] > 0).to_numpy()
        sums.add(group, count=state.finished, wins=won, noisy=is_noisy)
        sums.add(group, logs=logs * won, squares=logs**2 * won, logs_of_failures=logs * ~won)
    count, wins, m = sums["count"], sums["wins"], groups.cells["m"].groupby(groups.of_cell).min().to_numpy()
    with np.errstate(all="ignore"):
        mean = sums["logs"] / wins
        standard_error = np.sqrt((sums["squares"] / wins - mean**2).clip(min=0) / count)
        # A failure has an rre of about 1, and a share of log(1 / 0.05) / count of them may well not have been seen.
        is_exact = (wins > 0) & ~(np.log(1 - confidence) / count * mean <= 2 * standard_error)
        # How far the failures that were seen nearby would move this group's mean and variance, in standard errors.
        gap = np.where(is_exact & (wins < count), sums["logs_of_failures"] / (count - wins) - mean, 0)
        moves = [_sum_nearby((count - wins) * gap**power, m) / _sum_nearby(count * is_exact, m) for power in (1, 2)]
        moves_much = np.array([moves[0] / standard_error, moves[1] / (standard_error**2 * np.sqrt(2 * count))]) > 0.5
    with_noise = np.where(wins > 0, is_exact & moves_much, moves[0] > 0)
    is_telling = np.bincount(groups.of_cell, ~is_trivially_exact(groups.cells)) > 0
    return np.where(sums["noisy"] > 0, with_noise, np.where(wins > 0, is_exact, (is_exact & is_telling).any()))


def score_columns(
    trials: Trials, groups: Groups, name: str, arithmetic: bool, criterion: Criterion, confidence: float = 0.95
) -> pd.DataFrame:
    """Successes and failures are two modes of any score, often many decades apart, and are summed apart."""
    require_choice("score", name, trials.scores)
    is_real = has_real_signals(groups.cells)

    def values() -> Iterator[tuple[pd.DataFrame, np.ndarray, np.ndarray, np.ndarray]]:
        for rows in trials.pieces(name, criterion.on, "true_residual"):
            scores = values_of(rows, name, trials.scores[name])
            won = _is_recovered(rows, criterion, is_real)
            yield rows, groups.of_cell[rows["cell"]], scores if arithmetic else np.log(scores), won

    sums = _Sums(len(groups.keys))
    for rows, group, value, won in values():
        known, value = np.isfinite(value), np.nan_to_num(value)
        sums.add(
            group, count=known, total=value, wins=known & won, of_wins=value * won, zeros=(rows[name] == 0).to_numpy()
        )
    count, wins = sums["count"], sums["wins"]
    with np.errstate(all="ignore"):
        mean = sums["total"] / count
        gap = (sums["total"] - sums["of_wins"]) / (count - wins) - sums["of_wins"] / wins
        for _, group, value, _ in values():
            deviation = np.nan_to_num(value - mean[group])
            sums.add(
                group, squares=(squares := deviation * deviation), cubes=squares * deviation, fourths=squares * squares
            )
        sd = np.sqrt(sums["squares"] / np.where(count > 1, count - 1, np.nan))
        skewness = np.nan_to_num(sums["cubes"] / count / sd**3)
        kurtosis = np.fmax(count * sums["fourths"] / sums["squares"] ** 2, 1)
        share = _share_independent(trials, groups, confidence, lambda: ((r, v - mean[g]) for r, g, v, _ in values()))
        sample = intervals.Sample(share * count, mean, sd, skewness, kurtosis, share * (count - wins), gap)
        ends = [*intervals.mean_interval(sample, confidence), *intervals.sd_interval(sample, confidence)]
        withheld = may_hide_a_mode(trials, groups, criterion, confidence) & np.isnan(gap) & (count > 1)
        mean_low, mean_high, sd_low, sd_high = (np.where(withheld[at // 2], np.nan, end) for at, end in enumerate(ends))
        mean_high = np.minimum(mean_high, np.fmax(mean, 1)) if name == "ssim" else mean_high  # It cannot pass 1.
        columns = {
            "mean": mean,
            "mean_low": mean_low,
            "mean_high": mean_high,
            "sd": sd,
            "sd_low": sd_low,
            "sd_high": sd_high,
        }
        # A few trials that lie sixteen decades apart can give an end beyond the largest float.
        columns = columns if arithmetic else {f"g{label}": np.exp(column) for label, column in columns.items()}
    table = pd.DataFrame({"zeros": sums["zeros"].astype(int), **columns})
    table.attrs["notes"] = [NO_INTERVAL] * bool(withheld.any())
    return table


def mean_columns(trials: Trials, groups: Groups, name: str, criterion: Criterion, confidence: float) -> pd.DataFrame:
    """The mean that suits a score's scale, and its interval, under the endings "", "_low" and "_high"."""
    is_linear = trials.scores[name].scale == "linear"
    columns, mean = (
        score_columns(trials, groups, name, is_linear, criterion, confidence),
        "mean" if is_linear else "gmean",
    )
    table = pd.DataFrame({end: columns[f"{mean}{end}"] for end in ("", "_low", "_high")})
    table.attrs["notes"] = columns.attrs["notes"]
    return table
