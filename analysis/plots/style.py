"""What the figures share: series that differ without colour, scales, and users' text kept as text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from gcs_analysis.data.axes import levels, part_of, shown
from gcs_ray.core.schema import LABELS

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")
_DASHES = ("-", "--", ":", "-.")
_LONGEST_LABEL = 40


@dataclass(frozen=True)
class Scale:
    """Where the values of one column lie along an axis. Text takes the places 0, 1, 2, ..."""

    name: str
    places: np.ndarray
    labels: list[str]
    numeric: bool
    logarithmic: bool

    def edges(self) -> np.ndarray:
        """The borders of cells, halfway between neighbours on the scale in use."""
        centres = np.log(self.places) if self.logarithmic else self.places
        if len(centres) == 1:
            return centres + np.array([-0.5, 0.5]) * (min(abs(centres[0]), 1) or 1)
        middles = (centres[1:] + centres[:-1]) / 2
        edges = np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
        return np.exp(edges) if self.logarithmic else edges

    def apply(self, axis: Axis) -> None:
        if self.logarithmic:
            axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        gaps = np.diff(np.log(self.places) if self.logarithmic else self.places)
        if not self.numeric or (len(self.places) <= 8 and (gaps >= gaps.sum() / 12).all()):
            slanted = axis is axis.axes.xaxis and sum(map(len, self.labels)) > 36
            slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if slanted else {}
            axis.set_ticks(self.places, self.labels, **slant)
        elif self.logarithmic:
            few_decades = self.places[-1] <= 300 * self.places[0]
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if few_decades else (1,)))
            axis.set_major_formatter("{x:g}")
        else:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not (self.places % 1).any()))
        axis.set_minor_locator(NullLocator())
        axis.set_label_text(axis_name(self.name))


def scale_of(table: pd.DataFrame, column: str) -> tuple[Scale, np.ndarray]:
    """A column's scale, and each row's index into its places."""
    values, index = levels(table, [column])
    numeric = table[column].dtype.kind in "iuf"
    places = values[column].to_numpy(dtype=float) if numeric else np.arange(len(values), dtype=float)
    logarithmic = bool(
        numeric
        and len(places) > 2
        and 0 < 5 * places[0] <= places[-1]
        and _unevenness(np.log(places)) < _unevenness(places) / 1.5
    )
    return Scale(column, places, [label(shown(value)) for value in values[column]], numeric, logarithmic), index


def series_style(index: int, count: int) -> dict[str, Any]:
    colour = COLOURS[index] if count <= len(COLOURS) else colormaps["viridis"](0.9 * index / (count - 1))
    return {
        "markersize": 4,
        "linewidth": 1.4,
        "color": colour,
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
    }


def names_of(keys: pd.DataFrame) -> list[str]:
    """Each row of `keys` as a legend entry or a panel's title. A label speaks for itself."""
    columns = [
        [label(shown(value)) if name in LABELS else f"{axis_name(name)} = {label(shown(value))}" for value in column]
        for name, column in keys.items()
    ]
    return [", ".join(row) for row in zip(*columns, strict=True)] if columns else [""] * len(keys)


def axis_name(column: str) -> str:
    part, _, option = column.partition("_")
    vague = option in ("", "kind", "id", "index", "seed", "weights", "norm", "revision", "version")
    return literal((column if vague or part_of(column) != part else option).replace("_", " "))


def label(text: str) -> str:
    """Shortened in the middle, since labels and digests tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    text = " ".join(text.split())
    return literal(text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}")


def literal(text: str) -> str:
    """Between two dollar signs matplotlib would typeset mathematics."""
    return text.replace("$", r"\$")


def _unevenness(places: np.ndarray) -> float:
    gaps = np.diff(places)
    return float(gaps.max() / gaps.min())
