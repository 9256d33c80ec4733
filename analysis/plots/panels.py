"""A grid of panels with their titles, legend and notes, around what one kind of figure paints."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.legend import Legend

from gcs_analysis.data.axes import levels
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.style import literal, names_of

_NOTE_POINTS, _NOTE_CHARACTERS_PER_INCH, _LEGEND_CHARACTERS_PER_INCH = 7, 17, 14
_WIDEST_INCHES = 11.5
# The parts of a formula that take no room.
_MARKUP = re.compile(r"\\[a-z]+|\\,|[{}$^]")


@dataclass(frozen=True)
class Content:
    """`paint` draws the rows of `numbers` that a mask selects. `inches` is the size of one panel."""

    numbers: pd.DataFrame
    paint: Callable[[Axes, np.ndarray], None]
    notes: list[str]
    legend: Sequence[tuple[str, Artist]] = ()
    colour_bar: tuple[str, ScalarMappable] | None = None
    inches: tuple[float, float] = (3.8, 3.0)
    shared: bool = True


def on_axes(ax: Axes, content: Content, title: str | None, notes: list[str]) -> None:
    content.paint(ax, np.ones(len(content.numbers), dtype=bool))
    if title:
        ax.set_title(literal(title))
    if content.legend:
        _name(ax.legend(*_entries(content), fontsize=8), content)
    if content.colour_bar:
        ax.figure.colorbar(content.colour_bar[1], ax=ax, label=content.colour_bar[0])
    if notes:
        text = _wrapped(notes, ax.bbox.width / ax.figure.dpi)
        below: dict[str, Any] = {"xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
        ax.annotate(text, (0, 0), (0, -4), va="top", fontsize=_NOTE_POINTS, **below)


def on_grid(layout: Layout, content: Content, title: str | None, notes: list[str]) -> matplotlib.figure.Figure:
    keys, panel = levels(content.numbers, layout.row + layout.col)
    row, col = _places(keys, layout, most=int(max(_WIDEST_INCHES // content.inches[0], 1)))
    shape = (row.max() + 1, col.max() + 1)
    width = max(shape[1] * content.inches[0] + 0.8 + 0.7 * bool(content.colour_bar), 4.6)
    longest = max((len(_MARKUP.sub("", name)) for name, _ in content.legend), default=0) + 9
    across = int(np.clip(width * _LEGEND_CHARACTERS_PER_INCH // longest, 1, max(len(content.legend), 1)))
    text = _wrapped(notes, width)
    legend_height = 0.19 * np.ceil(len(content.legend) / across) + 0.08 * bool(content.legend)
    notes_height = 0.125 * len(text.splitlines()) + 0.06 * bool(text)
    height = shape[0] * content.inches[1] + 0.3 + 0.3 * bool(title) + legend_height + notes_height

    canvas = matplotlib.figure.Figure(figsize=(width, height))
    foot = (legend_height + notes_height) / height
    canvas.set_layout_engine("constrained", rect=(0, foot, 1, 1 - foot - 0.05 / height))
    grid: Any = canvas.subplots(*shape, squeeze=False, sharex=content.shared, sharey=content.shared)
    taken = set(zip(row, col, strict=True))
    for index, name in enumerate(names_of(keys)):
        ax = grid[row[index], col[index]]
        content.paint(ax, panel == index)
        ax.set_title(textwrap.fill(name, int(11 * content.inches[0]), break_long_words=False), fontsize=10)
        if content.shared:
            lowest, leftmost = (
                (row[index] + 1, col[index]) not in taken,
                (row[index], col[index] - 1) not in taken,
            )
            ax.tick_params(labelbottom=lowest, labelleft=leftmost)
            ax.xaxis.label.set_visible(lowest)
            ax.yaxis.label.set_visible(leftmost)
    for i, j in set(np.ndindex(shape)) - taken:
        grid[i, j].set_visible(False)
    if title:
        canvas.suptitle(textwrap.fill(literal(title), int(10 * width)))
    if content.colour_bar:
        canvas.colorbar(content.colour_bar[1], ax=grid, label=content.colour_bar[0], aspect=25 * shape[0])
    if content.legend:
        anchor = (0.5, notes_height / height)
        options: dict[str, Any] = {
            "ncols": across,
            "frameon": False,
            "fontsize": 9,
            "borderaxespad": 0,
            "handlelength": 2.6,
        }
        _name(canvas.legend(*_entries(content), loc="lower center", bbox_to_anchor=anchor, **options), content)
    canvas.text(0.1 / width, 0.05 / height, text, fontsize=_NOTE_POINTS, va="bottom", color="0.25")
    return canvas


def _places(keys: pd.DataFrame, layout: Layout, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each panel's row and column. Columns with no rows wrap into even lines."""
    row, col = levels(keys, layout.row)[1], levels(keys, layout.col)[1]
    if layout.row:
        return row, col
    lines = 2 if len(keys) == 4 and most > 1 else -(-len(keys) // most)
    return np.divmod(col, -(-len(keys) // lines))


def _entries(content: Content) -> tuple[list[Artist], list[str]]:
    # matplotlib may drop an entry that starts with an underscore, so the names go in afterwards.
    return [artist for _, artist in content.legend], ["entry"] * len(content.legend)


def _name(legend: Legend, content: Content) -> None:
    for text, (name, _) in zip(legend.get_texts(), content.legend, strict=True):
        text.set_text(name)


def _wrapped(notes: list[str], inches: float) -> str:
    return literal(textwrap.fill(" ".join(notes), max(int(inches * _NOTE_CHARACTERS_PER_INCH), 20)))
