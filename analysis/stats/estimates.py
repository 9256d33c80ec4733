"""Each group's success rate, and the mean and SD of a score, with intervals."""

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats import intervals
from gcs_analysis.stats.modes import is_recovered, may_hide_a_mode
from gcs_analysis.stats.scoring import Criterion, limits_of, outcomes, require_judged, values_of
from gcs_analysis.stats.units import Units, shown_counts
from gcs_ray.runtime.errors import require_choice

_NO_INTERVAL = (
    "A mean or SD has no interval where all of a cell's trials were recovered, or none was, and a rare trial of the "
    "other kind would move it far."
)
ONE_BATCH = "Trials that were timed together count as one, so the seconds of a single batch have no interval."


def units_of(rows: pd.DataFrame, groups: Groups, score: str = "") -> Units:
    """The rows as the units of their groups, for a statistic of this score."""
    point = groups.of_cell[rows["cell"]]
    return Units(rows, groups.cells, point, len(groups.keys), ["batch"] if score == "seconds" else [])


def success_columns(trials: Trials, groups: Groups, criterion: Criterion, confidence: float = 0.95) -> pd.DataFrame:
    """For each group: its counts; `pending`, `errors`, `nans`, `successes`; and `success` with `_low` and `_high`.

    `attrs["worth"]` has the number of independent trials that each group is worth.
    """

    def statistics(rows: pd.DataFrame) -> dict[str, np.ndarray]:
        state, point = outcomes(rows, criterion), groups.of_cell[rows["cell"]]
        units, won = units_of(rows[state.judged], groups), state.success[state.judged]
        left = groups.cells["planned"].to_numpy() - np.bincount(rows["cell"], state.done, len(groups.cells))
        masks = {"errors": state.error, "nans": state.nan, "successes": state.success}
        masks |= {"finished": state.finished, "with_score": state.finished & state.judged}
        return {
            **units.sizes(),
            **{name: np.bincount(point[mask], minlength=len(groups.keys)) for name, mask in masks.items()},
            "pending": np.bincount(groups.of_cell, left.clip(min=0)),
            "rate": units.mean(won).round(12),
            "worth": units.worth(won, confidence),
        }

    found = trials.by_group(groups, statistics, criterion.on)
    require_judged(criterion, found["finished"], found["with_score"])
    rate, worth = found["rate"], found["worth"]
    low, high = intervals.wilson(rate * worth, worth, confidence)
    counts = shown_counts(found) | {name: found[name] for name in ("pending", "errors", "nans", "successes")}
    table = pd.DataFrame(counts).astype(int).assign(success=rate, success_low=low, success_high=high)
    table.attrs["worth"] = tuple(worth)
    return table


def _sample(units: Units, values: np.ndarray, recovered: np.ndarray, confidence: float) -> intervals.Sample:
    mean, error, failed = units.mean(values), units.error_of_mean(values), units.mean(~recovered)
    squares = (values - mean[units.point]) ** 2
    return intervals.Sample(
        mean=mean,
        error=error,
        units=units.size,
        skewness=units.skewness(values),
        sd=units.sd(values),
        size=units.worth(values, confidence),
        kurtosis=np.fmax(units.mean(squares**2) / units.mean(squares) ** 2, 1),
        failed=failed,
        gap=units.mean(values * ~recovered) / failed - units.mean(values * recovered) / units.mean(recovered),
    )


def score_columns(
    trials: Trials, groups: Groups, name: str, arithmetic: bool, criterion: Criterion, confidence: float = 0.95
) -> pd.DataFrame:
    """For each group: `zeros`; and `mean` and `sd`, or else `gmean` and `gsd`, each with `_low` and `_high`."""
    require_choice("score", name, trials.scores)

    def statistics(rows: pd.DataFrame) -> dict[str, np.ndarray]:
        values = values_of(rows, name, trials.scores[name])
        rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
        units = units_of(rows, groups, name)
        sample = _sample(units, values if arithmetic else np.log(values), is_recovered(rows, criterion), confidence)
        return sample._asdict() | units.sizes() | {"zeros": units.total(rows[name].to_numpy() == 0)}

    # Empty groups give NaN, and a few trials that lie sixteen decades apart can give an end beyond the largest float.
    with np.errstate(all="ignore"):
        found = trials.by_group(groups, statistics, name, criterion.on, *["batch"] * (name == "seconds"))
        sample = intervals.Sample(*(found[field] for field in intervals.Sample._fields))
        at_risk = may_hide_a_mode(trials, groups, criterion, confidence)
        has_one_mode = np.isnan(sample.gap) & (found["number"] > 1)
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
    table = pd.DataFrame({"zeros": found["zeros"].astype(int), **columns})
    table.attrs["notes"] = [_NO_INTERVAL] if (has_one_mode & (at_risk.mean | at_risk.sd)).any() else []
    if name == "seconds" and ((found["number"] == 1) & (found["trials"] > 1)).any():
        table.attrs["notes"].append(ONE_BATCH)
    return table


def mean_columns(trials: Trials, groups: Groups, name: str, criterion: Criterion, confidence: float) -> pd.DataFrame:
    """For each group, the mean that suits a score's scale. The columns are "", "_low" and "_high", to take a prefix."""
    is_linear = trials.scores[name].scale == "linear"
    columns = score_columns(trials, groups, name, is_linear, criterion, confidence)
    mean = "mean" if is_linear else "gmean"
    table = pd.DataFrame({end: columns[f"{mean}{end}"] for end in ("", "_low", "_high")})
    table.attrs = columns.attrs
    return table
