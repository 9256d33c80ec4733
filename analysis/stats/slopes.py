"""The exponent of a power law: how fast a score falls as m grows. Under noise, theory has m^(-1/2) for the error."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups, group_cells, levels
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats import intervals
from gcs_analysis.stats.estimates import units_of
from gcs_analysis.stats.modes import is_within_noise
from gcs_analysis.stats.notes import caveats
from gcs_analysis.stats.scoring import Criterion, outcomes, require_fraction, values_of
from gcs_analysis.stats.study import is_real, says_recovery_is_possible
from gcs_analysis.stats.units import Units
from gcs_ray.runtime.errors import InputError, require_choice

WHAT_IS_FITTED = "A curve that reaches recovery is fitted only past its transition, to the trials that were recovered."


def _past_the_transition(rows: pd.DataFrame, groups: Groups, curve: np.ndarray, criterion: Criterion) -> np.ndarray:
    """Which rows a power law can hold for: the recovered ones, at points where most are. Failures obey no such law.

    With fewer than 2k measurements the transition of a generated signal has not ended, whatever its error. A curve on
    which nothing is recovered has no transition, and keeps all its rows.
    """
    won, units = outcomes(rows, criterion).success | is_within_noise(rows), units_of(rows, groups)
    has_enough = (groups.cells["m"] >= 2 * groups.cells.get("k", 0)).to_numpy()[rows["cell"]] | is_real(rows)
    has_transition = np.bincount(curve, units.total(won & says_recovery_is_possible(rows, groups.cells))) > 0
    kept: np.ndarray = ~has_transition[curve[units.point]] | won & has_enough & (units.mean(won) > 0.5)[units.point]
    return kept


def slope_columns(
    trials: Trials, groups: Groups, curve: np.ndarray, along: str, score: str, confidence: float = 0.95
) -> pd.DataFrame:
    """For each curve: `trials`, `from`, `to`, and `slope` with `_low` and `_high`. `curve` numbers each group's curve.

    The slope is that of the geometric means, by least squares. Its error adds up each unit's effect on it over the
    whole curve, since one image may recur at every m.
    """
    if trials.scores[score].scale != "log":
        raise InputError(f"a slope is fitted to a score on a logarithmic scale, such as rre or mse, not to {score}")
    if groups.keys[along].dtype.kind not in "iuf" or not (groups.keys[along] > 0).all():
        raise InputError(f"a slope is fitted along a column of positive numbers, which {along} is not")
    curves = Groups(pd.DataFrame(index=range(curve.max() + 1)), groups.cells, curve[groups.of_cell])
    fit = partial(_fit, trials=trials, groups=groups, curve=curve, along=along, score=score, confidence=confidence)
    return pd.DataFrame(trials.by_group(curves, fit, score, "batch"))


def _fit(
    rows: pd.DataFrame, trials: Trials, groups: Groups, curve: np.ndarray, along: str, score: str, confidence: float
) -> dict[str, np.ndarray]:
    batches = ["batch"] if score == "seconds" else []
    rows = rows.assign(log=np.log(values_of(rows, score, trials.scores[score]))).dropna(subset="log")
    if score != "seconds":
        rows = rows[_past_the_transition(rows, groups, curve, Criterion.of(trials.scores))]
    points, logs = units_of(rows, groups), rows["log"].to_numpy()
    at, means = groups.keys[along].where(points.trials > 0), points.mean(logs)
    centred = np.log(at) - np.log(at).groupby(curve).transform("mean")
    # The slope is the sum of the points' means, each times its factor.
    factors = centred / (centred**2).groupby(curve).transform("sum")
    slope = (factors * means).groupby(curve).sum(min_count=2).to_numpy()
    units = Units(rows, groups.cells, curve[points.point], len(slope), batches, across_m=True)
    error = units.error(factors.to_numpy()[points.point] * points.share * (logs - means[points.point]))
    low, high = intervals.student(units.size, slope, error, confidence)
    fewest = pd.Series(points.trials).where(at.notna()).groupby(curve).min().fillna(0).astype(int)
    ends = {"from": at.groupby(curve).min(), "to": at.groupby(curve).max()}
    return {"trials": fewest, **ends, "slope": slope, "slope_low": low, "slope_high": high}


def slopes(
    frame: pd.DataFrame, *, score: str = "rre", along: str = "m", pool: Sequence[str] = (), confidence: float = 0.95
) -> pd.DataFrame:
    """Fit a power law to each curve, and tabulate its exponent. This is `gcs-ray table --slopes`.

    The exponent is the least-squares slope of log `score` against log `along`. Failed trials obey no power law.
    So where a curve reaches recovery, the fit takes only the recovered trials, at the points where they are the
    majority and m is at least 2k. A trial is recovered if it succeeds, or its `rre` is under ten times its noise.

    Args:
        frame: Trials, as `load` returns them.
        score: A score on a logarithmic scale, such as `rre` or `mse`.
        along: The column of positive numbers along which the curves run.
        pool: Axes to average over. Every other axis that varies stays a column of the table.
        confidence: The level of the intervals, between 0 and 1.

    Returns:
        A row for each curve. These are its columns.

        - The other axes that vary.
        - `trials`: The fewest trials that were fitted at any point.
        - `from`, `to`: The first and the last value of `along` that was fitted.
        - `slope`, `slope_low`, `slope_high`: The exponent, and the ends of its interval; NaN without two such points.

    Raises:
        InputError: If `score` is on a linear scale, `along` does not hold positive numbers, or either is unknown.

    Examples:
        >>> import gcs_analysis
        >>> frame = gcs_analysis.load("runs/digits")
        >>> frame["rre"] = frame["m"] ** -0.5  # an exact power law
        >>> gcs_analysis.slopes(frame)["slope"].round(3).tolist()
        [-0.5, -0.5]
    """
    require_fraction("confidence", confidence)
    trials = Trials.of(frame)
    require_choice("score", score, trials.scores)
    groups = group_cells(trials.cells, [along], pool)
    keys, curve = levels(groups.keys, list(groups.keys.columns.drop(along)))
    table = pd.concat([keys, slope_columns(trials, groups, curve, along, score, confidence)], axis=1)
    table.attrs["notes"] = [
        f"The slope of log {score} against log {along}, by least squares.",
        WHAT_IS_FITTED,
        f"Intervals are {100 * confidence:g}%.",
        *caveats(trials, [score], pool),
    ]
    return table
