"""The exponent of a power law: how fast a score falls as m grows. Under noise, theory has m^(-1/2) for the error."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gcs_analysis.data.axes import Groups, group_cells, levels
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats.notes import caveats
from gcs_analysis.stats.scoring import require_fraction, values_of
from gcs_ray.core.errors import InputError, require_choice


def slope_columns(
    trials: Trials, groups: Groups, curve: np.ndarray, along: str, score: str, confidence: float = 0.95
) -> pd.DataFrame:
    """For each curve: `trials`, `slope`, `slope_low` and `slope_high`. `curve` has the number of each group's curve.

    Each trial number that has the score at every point gives one least-squares slope of log score against log `along`.
    The mean of those is the slope of the geometric means. They are independent of each other even where one image
    recurs at every m, which the points of the curve are not.
    """
    if trials.scores[score].scale != "log":
        raise InputError(f"a slope is fitted to a score on a logarithmic scale, such as rre or mse, not to {score}")
    if groups.keys[along].dtype.kind not in "iuf" or not (groups.keys[along] > 0).all():
        raise InputError(f"a slope is fitted along a column of positive numbers, which {along} is not")
    logs = pd.concat(
        pd.DataFrame({"point": groups.of_cell[rows["cell"]], "trial": rows["trial"]}).assign(
            value=np.log(values_of(rows, score, trials.scores[score]))
        )
        for rows in trials.pieces(score)
    )
    fits = np.full((curve.max() + 1, 4), [0, np.nan, np.nan, np.nan])
    for index, own in logs.groupby(curve[logs["point"]]):
        table = own.groupby(["trial", "point"])["value"].mean().unstack().dropna(axis=1, how="all").dropna()
        x = np.log(groups.keys[along].to_numpy(dtype=float)[table.columns])
        if len(np.unique(x)) > 1 and len(table):
            each = pd.Series(np.polyfit(x, table.to_numpy().T, 1)[0])
            half = stdtrit(len(each) - 1, 0.5 + confidence / 2) * each.sem()
            fits[index] = len(each), each.mean(), each.mean() - half, each.mean() + half
    return pd.DataFrame(fits, columns=["trials", "slope", "slope_low", "slope_high"]).astype({"trials": int})


def slopes(
    frame: pd.DataFrame, *, score: str = "rre", along: str = "m", pool: Sequence[str] = (), confidence: float = 0.95
) -> pd.DataFrame:
    """Fit a power law to each curve, and tabulate its exponent. This is `gcs-ray table --slopes`.

    The exponent is the least-squares slope of log `score` against log `along`. The fit takes every point of the
    curve, so first `select` those that lie past the transition to recovery.

    Args:
        frame: Trials, as `load` returns them.
        score: A score on a logarithmic scale, such as `rre` or `mse`.
        along: The column of positive numbers along which the curves run.
        pool: Axes to average over. Every other axis that varies stays a column of the table.
        confidence: The level of the intervals, between 0 and 1.

    Returns:
        A row for each curve. These are its columns.

        - The other axes that vary.
        - `trials`: How many trial numbers have the score at every point of the curve. Only those are fitted.
        - `slope`, `slope_low`, `slope_high`: The exponent, and the ends of its interval.

    Raises:
        InputError: If `score` is on a linear scale, `along` does not hold positive numbers, or either is unknown.

    Examples:
        >>> import gcs_analysis
        >>> frame = gcs_analysis.load("runs/quickstart")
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
        f"The slope of log {score} against log {along}, by least squares over all points of each curve.",
        f"Intervals are {100 * confidence:g}%.",
        *caveats(trials, [score], pool),
    ]
    return table
