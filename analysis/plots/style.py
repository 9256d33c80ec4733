"""The colour, marker and dashes of each line, which tell the lines apart in grey print too."""

from typing import Any

import pandas as pd
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from gcs_analysis.data.wording import row_names, value_name
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.settings import is_changed
from gcs_analysis.plots.text import literal, shortened
from gcs_ray.options.figure import Figure
from gcs_ray.storage.schema import LABELS

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
# Four of Paul Tol's, for more methods than that.
_MORE_COLOURS = ("#332288", "#882255", "#999933", "#44AA99")
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")
_DASHES = ("-", "--", ":", "-.")


def series_style(index: int, count: int, is_ordered: bool = True) -> dict[str, Any]:
    """The style of one of `count` lines. The user's `axes.prop_cycle` overrides it.

    Lines that outnumber the palette run through a colour map. Those that are not `is_ordered` get more colours first.
    """
    palette = COLOURS if is_ordered else COLOURS + _MORE_COLOURS
    colour = palette[index] if count <= len(palette) else colormaps["viridis"](0.9 * index / (count - 1))
    style = {"color": colour, "marker": MARKERS[index % len(MARKERS)], "linestyle": _DASHES[index % len(_DASHES)]}
    cycle = list(rcParams["axes.prop_cycle"])
    return style | (cycle[index % len(cycle)] if is_changed("axes.prop_cycle") else {})


def series_styles(keys: pd.DataFrame, layout: Layout, figure: Figure) -> list[dict[str, Any]]:
    """The style of the line for each row of `keys`, with the colours that the figure asks for."""
    is_ordered = all(column.dtype.kind in "iuf" for _, column in keys.items())
    styles = [series_style(index, len(keys), is_ordered) for index in range(len(keys))]
    if not (colours := figure.colours):
        return styles
    if isinstance(colours, list):
        return [style | {"color": colours[index % len(colours)]} for index, style in enumerate(styles)]
    if not layout.hue:  # A lone line goes by the labels that hold throughout.
        labels = layout.trials.cells[list(LABELS)]
        keys = labels.loc[:, labels.nunique() == 1].head(1)
    spellings = zip(row_names(keys, figure.labels), row_names(keys, {}), keys.astype(object).to_numpy(), strict=True)
    for style, (labelled, plain, values) in zip(styles, spellings, strict=True):
        # A line's whole name comes before any one of its values. Each may be spelt with or without the labels.
        names = [labelled, plain, *(value_name(value, labels) for value in values for labels in ({}, figure.labels))]
        style["color"] = next((colours[name] for name in names if name in colours), style["color"])
    return styles


def legend_of(keys: pd.DataFrame, styles: list[dict[str, Any]], figure: Figure) -> list[tuple[str, Artist]]:
    """The legend's text and sample for each line that has a name."""
    names = row_names(keys, figure.labels, shortened)
    return [(literal(name), Line2D([], [], **style)) for name, style in zip(names, styles, strict=True) if name]
