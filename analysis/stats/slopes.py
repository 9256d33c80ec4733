"""The exponent of a power law: how fast a score falls as m grows. Under noise, theory has m^(-1/2) for the error."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gcs_analysis.data.axes import Groups, group, levels
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats.scoring import caveats, require_fraction, values_of
from gcs_ray.core.errors import InputError, require_choice


def slope_columns(
    trials: Trials, groups: Groups, curve: np.ndarray, along: str, score: str, confidence: float = 0.95
) -> pd.DataFrame:
    """For each curve: `trials`, `slope`, `slope_low` and `slope_high`. `curve` has the number of each group's curve.

    Each trial number that has the score at every point gives one least-squares slope of log score against log `along`.
    Their mean is the slope of the geometric means, and they are independent even where one image recurs at every m.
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
    """For each curve: the slope of log `score` against log `along`, with an interval.

    The fit takes every point of the curve, so select those that lie past the transition to recovery first.

    Raises:
        InputError: If `score` is on a linear scale, or `along` is not a column of positive numbers.
    """
    require_fraction("confidence", confidence)
    trials = Trials.of(frame)
    require_choice("score", score, trials.scores)
    groups = group(trials.cells, [along], pool)
    keys, curve = levels(groups.keys, list(groups.keys.columns.drop(along)))
    table = pd.concat([keys, slope_columns(trials, groups, curve, along, score, confidence)], axis=1)
    table.attrs["notes"] = [
        f"The slope of log {score} against log {along}, by least squares over all points of each curve.",
        f"Intervals are {100 * confidence:g}%.",
        *caveats(trials, [score], pool),
    ]
    return table
