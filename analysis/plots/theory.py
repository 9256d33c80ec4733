"""A figure's law, as curves and phase portraits draw it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups
from gcs_analysis.plots.text import literal
from gcs_analysis.theory import laws
from gcs_ray.options.figure import Figure
from gcs_ray.options.laws import law_name


@dataclass(frozen=True)
class Theory:
    """What a law predicts at each point of a figure.

    Attributes:
        numbers: The columns of `laws.predict`, averaged over each point's cells.
        excess: How many more measurements each point has than success needs; NaN if the law does not say.
        legend: The law's name in the legend.
        notes: What a reader must know.
    """

    numbers: pd.DataFrame
    excess: np.ndarray
    legend: str
    notes: list[str]

    @classmethod
    def of(cls, figure: Figure, groups: Groups) -> Self | None:
        if figure.law is None:
            return None
        numbers = laws.predict(figure, groups.cells).groupby(groups.of_cell).mean().reset_index(drop=True)
        excess = groups.cells["m"].groupby(groups.of_cell).mean() - numbers.get("law_m", np.nan)
        name = law_name(figure.law)
        is_ours = figure.law == name and name not in figure.labels
        legend = laws.LEGENDS[name] if is_ours else literal(figure.labels.get(name, name))
        notes = [f"The law {name} has no value at these points."] if numbers.isna().all(axis=None) else []
        return cls(numbers, excess.to_numpy(), legend, notes)


def crossings(places: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Where success begins or ends, along a line whose points lie at these `places` and have this `excess`."""
    before, after = excess[:-1], excess[1:]
    crosses = ((before > 0) & (after <= 0)) | ((before <= 0) & (after > 0))
    found: np.ndarray = places[:-1][crosses] + (np.diff(places) * before)[crosses] / (before - after)[crosses]
    return found
