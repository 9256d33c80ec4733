"""The representation error, which no solver that stays in a network's range can beat, in the units of a score."""

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups
from gcs_analysis.data.trials import Trials

# Below this the signals lie in the range, and the floor would only stretch the axis.
_NEGLIGIBLE = 1e-4


def floor_values(trials: Trials, groups: Groups, score: str, arithmetic: bool) -> np.ndarray:
    """For each group, the mean `score` of the nearest signals in the range; NaN where there is none to show."""
    totals, counts = np.zeros((2, len(groups.keys))), np.zeros(len(groups.keys))
    for rows in trials.pieces(score, "representation_rre") if score in ("rre", "mse", "psnr") else ():
        nearest = rows.get("representation_rre", pd.Series(np.nan, rows.index)).to_numpy(float)
        with np.errstate(all="ignore"):
            # One signal's errors differ only by the length of the difference, so each follows from the ratio of those.
            ratio, own = nearest / rows["rre"].to_numpy(float), rows[score].to_numpy(float)
            values = {"rre": nearest, "mse": own * ratio**2, "psnr": own - 20 * np.log10(ratio)}[score]
            values = values if arithmetic else np.log(values)
        known = np.isfinite(values)
        point = groups.of_cell[rows["cell"]][known]
        totals += [np.bincount(point, weights[known], len(counts)) for weights in (values, nearest)]
        counts += np.bincount(point, minlength=len(counts))
    means, errors = totals / np.where(counts > 0, counts, np.nan)
    return np.where(errors > _NEGLIGIBLE, means if arithmetic else np.exp(means), np.nan)
