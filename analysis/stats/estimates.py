"""Each group's success rate, and the mean and SD of a score, with intervals. Only sums over the rows are kept."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats import intervals
from gcs_analysis.stats.dependence import Clusters, draw_sets
from gcs_analysis.stats.modes import is_recovered, may_hide_a_mode
from gcs_analysis.stats.scoring import Criterion, limits_of, outcomes, require_judged, values_of
from gcs_analysis.stats.study import has_real_signals
from gcs_analysis.stats.sums import GroupSums
from gcs_ray.core.errors import require_choice

_NO_INTERVAL = (
    "Where all of a cell's trials succeeded, or all failed, one trial of the other kind could move a mean or SD far. "
    "Those have no interval; quote the success rate there."
)


def _efficiency(
    trials: Trials, groups: Groups, deviations: Iterable[tuple[pd.DataFrame, np.ndarray]], confidence: float
) -> np.ndarray:
    """For each group, its effective sample size divided by its number of trials.

    `deviations` yields rows, and how far each lies from its group's mean. It is read only if trials share their draws.
    """
    if len(groups.keys) == len(groups.cells):
        return np.ones(len(groups.keys))
    lengths = np.zeros(len(groups.cells), np.int64)
    for rows in trials.pieces():
        np.maximum.at(lengths, rows["cell"].to_numpy(), rows["trial"].to_numpy() + 1)
    clusters = Clusters(groups.of_cell, draw_sets(groups.cells), lengths)
    if clusters.any_dependent:
        for rows, values in deviations:
            clusters.add(rows["cell"].to_numpy(), rows["trial"].to_numpy(), values)
    return clusters.efficiency(confidence)


def success_columns(trials: Trials, groups: Groups, criterion: Criterion, confidence: float = 0.95) -> pd.DataFrame:
    """For each group: `trials`, `pending`, `errors`, `nans`, `successes`, and `success` with `_low` and `_high`.

    `attrs["efficiency"]` has each group's effective sample size divided by its number of trials.
    """
    sums, done = GroupSums(len(groups.keys)), np.zeros(len(groups.cells))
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

    efficiency = _efficiency(trials, groups, deviations(), confidence)
    low, high = intervals.wilson(efficiency * sums["success"], efficiency * sums["judged"], confidence)
    counts = {
        "trials": sums["judged"],
        "pending": np.bincount(groups.of_cell, np.maximum(groups.cells["planned"].to_numpy() - done, 0)),
        "errors": sums["error"],
        "nans": sums["nan"],
        "successes": sums["success"],
    }
    table = pd.DataFrame(counts).astype(int).assign(success=rate, success_low=low, success_high=high)
    table.attrs["efficiency"] = tuple(efficiency)
    return table


def _sample(
    trials: Trials, groups: Groups, name: str, arithmetic: bool, criterion: Criterion, confidence: float
) -> tuple[intervals.Sample, GroupSums]:
    """Each group's moments of a score, or of its logarithm; and sums that include its "count" and its "zeros"."""
    sums, is_real = GroupSums(len(groups.keys)), has_real_signals(groups.cells)

    def values(*columns: str) -> Iterator[tuple[pd.DataFrame, np.ndarray, np.ndarray]]:
        for rows in trials.pieces(name, *columns):
            scores = values_of(rows, name, trials.scores[name])
            yield rows, groups.of_cell[rows["cell"]], scores if arithmetic else np.log(scores)

    for rows, group, value in values(criterion.on, "true_residual"):
        known, won, value = np.isfinite(value), is_recovered(rows, criterion, is_real), np.nan_to_num(value)
        sums.add(group, count=known, total=value, zeros=(rows[name] == 0).to_numpy())
        sums.add(group, wins=known & won, total_of_wins=value * won)
    count, wins = sums["count"], sums["wins"]
    mean = sums["total"] / count
    # A second pass takes the higher moments about the mean, which avoids cancellation.
    for _, group, value in values():
        deviation = np.nan_to_num(value - mean[group])
        squares = deviation * deviation
        sums.add(group, squares=squares, cubes=squares * deviation, fourths=squares * squares)
    sd = np.sqrt(sums["squares"] / np.where(count > 1, count - 1, np.nan))
    deviations = ((rows, value - mean[group]) for rows, group, value in values())
    efficiency = _efficiency(trials, groups, deviations, confidence)
    sample = intervals.Sample(
        size=efficiency * count,
        mean=mean,
        sd=sd,
        skewness=np.nan_to_num(sums["cubes"] / count / sd**3),
        kurtosis=np.fmax(count * sums["fourths"] / sums["squares"] ** 2, 1),
        failures=efficiency * (count - wins),
        gap=(sums["total"] - sums["total_of_wins"]) / (count - wins) - sums["total_of_wins"] / wins,
    )
    return sample, sums


def score_columns(
    trials: Trials, groups: Groups, name: str, arithmetic: bool, criterion: Criterion, confidence: float = 0.95
) -> pd.DataFrame:
    """For each group: `zeros`; and `mean` and `sd`, or else `gmean` and `gsd`, each with `_low` and `_high`."""
    require_choice("score", name, trials.scores)
    # Empty groups give NaN, and a few trials that lie sixteen decades apart can give an end beyond the largest float.
    with np.errstate(all="ignore"):
        sample, sums = _sample(trials, groups, name, arithmetic, criterion, confidence)
        at_risk = may_hide_a_mode(trials, groups, criterion, confidence)
        has_one_mode = np.isnan(sample.gap) & (sums["count"] > 1)
        mean_low, mean_high = np.where(has_one_mode & at_risk.mean, np.nan, intervals.mean_interval(sample, confidence))
        sd_low, sd_high = np.where(has_one_mode & at_risk.sd, np.nan, intervals.sd_interval(sample, confidence))
        if arithmetic:
            # An interval loses no coverage by leaving out impossible values. A user's own "ssim" may lie beyond them.
            least, most = limits_of(name, trials.scores[name])
            mean_low = np.maximum(mean_low, np.fmin(sample.mean, least))
            mean_high = np.minimum(mean_high, np.fmax(sample.mean, most))
        columns = {"mean": sample.mean, "mean_low": mean_low, "mean_high": mean_high}
        columns |= {"sd": sample.sd, "sd_low": sd_low, "sd_high": sd_high}
        if not arithmetic:
            columns = {f"g{label}": np.exp(column) for label, column in columns.items()}
    table = pd.DataFrame({"zeros": sums["zeros"].astype(int), **columns})
    table.attrs["notes"] = [_NO_INTERVAL] if (has_one_mode & (at_risk.mean | at_risk.sd)).any() else []
    return table


def mean_columns(trials: Trials, groups: Groups, name: str, criterion: Criterion, confidence: float) -> pd.DataFrame:
    """For each group, the mean that suits a score's scale. The columns are "", "_low" and "_high", to take a prefix."""
    is_linear = trials.scores[name].scale == "linear"
    columns = score_columns(trials, groups, name, is_linear, criterion, confidence)
    mean = "mean" if is_linear else "gmean"
    table = pd.DataFrame({end: columns[f"{mean}{end}"] for end in ("", "_low", "_high")})
    table.attrs["notes"] = columns.attrs["notes"]
    return table
