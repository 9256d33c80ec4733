"""What the figures share: series that differ without colour, scales, and users' text kept as text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from gcs_analysis.data.axes import levels
from gcs_analysis.data.wording import Labels, column_name, row_names, value_name
from gcs_analysis.plots.look import is_changed
from gcs_analysis.report.latex import latex_text
from gcs_ray.core.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
# Four of Paul Tol's, for more methods than that.
_MORE_COLOURS = ("#332288", "#882255", "#999933", "#44AA99")
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")
_DASHES = ("-", "--", ":", "-.")
_LONGEST_LABEL = 60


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
        axis.set_label_text(self.name)


def scale_of(table: pd.DataFrame, column: str, labels: Labels | None = None) -> tuple[Scale, np.ndarray]:
    """A column's scale, and each row's index into its places."""
    values, index = levels(table, [column])
    numeric = table[column].dtype.kind in "iuf"
    places = values[column].to_numpy(dtype=float) if numeric else np.arange(len(values), dtype=float)
    logarithmic = bool(
        numeric
        and len(places) > 2
        and 0 < 4 * places[0] <= places[-1]
        and _unevenness(np.log(places)) < _unevenness(places) / 1.5
    )
    ticks = [literal(shortened(value_name(value, labels or {}))) for value in values[column]]
    return Scale(literal(column_name(column, labels or {})), places, ticks, numeric, logarithmic), index


def tidy_log_axis(ax: Axes, shown: np.ndarray) -> None:
    """A logarithmic y that holds the `shown` values. Bands may reach decades beyond them, and would squeeze them."""
    seen = np.log(shown[shown > 0])
    if not len(seen):
        return
    margin = 0.06 * max(np.ptp(seen), 1)
    ax.set_ylim(*np.exp([seen.min() - margin, seen.max() + margin]))
    ax.set_yscale("log")
    if np.ptp(seen) > np.log(1e3):
        ax.yaxis.set_minor_locator(NullLocator())
    elif np.ptp(seen) < np.log(100):
        steps = (1, 2, 5) if np.ptp(seen) > np.log(5) else (1, 1.5, 2, 3, 4, 5, 7)
        ax.yaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
        ax.yaxis.set_major_formatter("{x:g}")


def series_style(index: int, count: int, is_ordered: bool = True) -> dict[str, Any]:
    """Ours, under what the user's `axes.prop_cycle` sets. Many `is_ordered` series run through a colour map."""
    palette = COLOURS if is_ordered else COLOURS + _MORE_COLOURS
    colour = palette[index] if count <= len(palette) else colormaps["viridis"](0.9 * index / (count - 1))
    style = {"color": colour, "marker": MARKERS[index % len(MARKERS)], "linestyle": _DASHES[index % len(_DASHES)]}
    cycle = list(rcParams["axes.prop_cycle"])
    return style | (cycle[index % len(cycle)] if is_changed("axes.prop_cycle") else {})


def series_styles(keys: pd.DataFrame, figure: Figure) -> list[dict[str, Any]]:
    """For each row of `keys`, with the colours that the figure asks for."""
    is_ordered = all(column.dtype.kind in "iuf" for _, column in keys.items())
    styles = [series_style(index, len(keys), is_ordered) for index in range(len(keys))]
    if isinstance(colours := figure.colours, list):
        return [style | {"color": colours[index % len(colours)]} for index, style in enumerate(styles)]
    spellings = zip(row_names(keys, figure.labels), row_names(keys, {}), keys.astype(object).to_numpy(), strict=True)
    for style, (shown, plain, values) in zip(styles, spellings, strict=True):
        names = [shown, plain, *(value_name(value, labels) for value in values for labels in ({}, figure.labels))]
        style["color"] = next((colours[name] for name in names if colours and name in colours), style["color"])
    return styles


def legend_of(keys: pd.DataFrame, styles: list[dict[str, Any]], figure: Figure) -> list[tuple[str, Artist]]:
    names = row_names(keys, figure.labels, shortened)
    return [(literal(name), Line2D([], [], **style)) for name, style in zip(names, styles, strict=True) if name]


def shortened(text: str) -> str:
    """In the middle, since labels tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def literal(text: str) -> str:
    """Between two dollar signs matplotlib would typeset mathematics; and with `text.usetex`, LaTeX reads all text."""
    if rcParams["text.usetex"]:
        return "\n".join(map(latex_text, text.split("\n")))
    return text.replace("$", r"\$")


def _unevenness(places: np.ndarray) -> float:
    gaps = np.diff(places)
    return float(gaps.max() / gaps.min())
