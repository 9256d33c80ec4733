"""The floor of a figure of errors: the representation error, in the units of the figure's score.

It is the error of the nearest signal in a network's range, which no solver that stays in the range can beat.
"""

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats.estimates import units_of

# Below this the signals lie in the range, and the floor would only stretch the axis.
_NEGLIGIBLE = 1e-4


def floor_values(trials: Trials, groups: Groups, score: str, arithmetic: bool) -> np.ndarray:
    """For each group, the mean `score` of the nearest signals in the range; NaN where there is none to show."""
    if score not in ("rre", "mse", "psnr"):
        return np.full(len(groups.keys), np.nan)
    return trials.by_group(
        groups, lambda rows: {"floor": _floors(rows, groups, score, arithmetic)}, score, "representation_rre"
    )["floor"]


def _floors(rows: pd.DataFrame, groups: Groups, score: str, arithmetic: bool) -> np.ndarray:
    nearest = rows.get("representation_rre", pd.Series(np.nan, rows.index)).to_numpy(float)
    with np.errstate(all="ignore"):
        # For one signal, each of these scores is a function of rre. So the ratio of two rre converts the others.
        ratio, own = nearest / rows["rre"].to_numpy(float), rows[score].to_numpy(float)
        values = {"rre": nearest, "mse": own * ratio**2, "psnr": own - 20 * np.log10(ratio)}[score]
        values = values if arithmetic else np.log(values)
    known = np.isfinite(values)
    units = units_of(rows[known], groups)
    means = units.mean(values[known])
    return np.where(units.mean(nearest[known]) > _NEGLIGIBLE, means if arithmetic else np.exp(means), np.nan)
