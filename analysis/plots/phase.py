"""The success rate over two axes: white where every trial succeeds, black where none does."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from gcs_analysis.data.axes import group_cells, levels
from gcs_analysis.plots.captions import subjects
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.panels import Content
from gcs_analysis.plots.scales import scale_of
from gcs_analysis.plots.style import COLOURS
from gcs_analysis.plots.text import literal
from gcs_analysis.plots.theory import Theory, crossings
from gcs_analysis.stats.estimates import success_columns
from gcs_analysis.stats.notes import caveats, trial_counts
from gcs_analysis.stats.scoring import Criterion
from gcs_ray.options.figure import Figure

# The hatch keeps a missing cell apart from every shade of success, in grey print too.
_MISSING: dict[str, Any] = {"facecolor": "#DCEEFA", "edgecolor": COLOURS[0], "hatch": "////", "linewidth": 0}
_MARK: dict[str, Any] = {"linestyle": "none", "markersize": 4.5, "mfc": "white", "mec": "black", "mew": 0.6}
_CONTOUR, _LAW = COLOURS[1], COLOURS[0]


def phase(layout: Layout, figure: Figure) -> Content:
    groups = group_cells(layout.trials.cells, layout.columns, figure.pool)
    criterion = Criterion.of(layout.trials.scores, figure.threshold, figure.on)
    counts = success_columns(layout.trials, groups, criterion)
    theory = Theory.of(figure, groups)
    numbers = pd.concat([groups.keys, counts, theory.numbers if theory else None], axis=1)
    (across, column), (up, row) = (scale_of(numbers, axis, figure.labels) for axis in (layout.x, layout.y[0]))
    shades = ScalarMappable(Normalize(0, 1), "gray")
    marks = {
        ("unfinished", "o"): ((counts["pending"] > 0) & (counts["trials"] > 0)).to_numpy(),
        ("errors or NaNs", "X"): (counts["errors"] + counts["nans"] > 0).to_numpy(),
    }

    continuous = across.numeric and up.numeric and min(len(across.places), len(up.places)) > 1

    def grid_of(values: np.ndarray, in_panel: np.ndarray) -> np.ma.MaskedArray:
        grid = np.full((len(up.places), len(across.places)), np.nan)
        grid[row[in_panel], column[in_panel]] = values[in_panel]
        return np.ma.masked_invalid(grid)

    def rates_in(in_panel: np.ndarray) -> np.ma.MaskedArray:
        return grid_of(counts["success"].to_numpy(), in_panel)

    def has_contour(grid: np.ma.MaskedArray, level: float = 0.5) -> bool:
        return bool(continuous and grid.count() and grid.min() < level < grid.max())

    def paint_contour(ax: Axes, grid: np.ma.MaskedArray, level: float, colour: str, dashes: str) -> None:
        if has_contour(grid, level):
            ax.contour(across.places, up.places, grid, [level], colors="white", linewidths=3.0, zorder=1.5)
            ax.contour(across.places, up.places, grid, [level], colors=colour, linewidths=1.6, linestyles=dashes)

    def paint_law(ax: Axes, excess: np.ma.MaskedArray) -> None:
        """A line; or where an axis has no values between its own, a dash across each of its columns or rows."""
        paint_contour(ax, excess, 0, _LAW, "dashed")
        if not continuous:
            is_upright = not (up.numeric and len(up.places) > 1)
            along, beside, lines = (across, up, excess) if is_upright else (up, across, excess.T)
            for line, ends in zip(lines.filled(np.nan), pairwise(beside.edges()), strict=True):
                at = crossings(along.places, line) if along.numeric else np.empty(0)
                dashes = ax.vlines if is_upright else ax.hlines
                dashes(at, *ends, "white", linewidth=3.0)
                dashes(at, *ends, _LAW, "dashed", linewidth=1.6)

    def paint(ax: Axes, in_panel: np.ndarray) -> None:
        rates = rates_in(in_panel)
        across.apply(ax.xaxis)
        up.apply(ax.yaxis)
        ax.grid(False)
        if np.ma.is_masked(rates):
            ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=0, **_MISSING))
        # As a picture within a vector file, the cells have no hairline gaps between them.
        ax.pcolormesh(across.edges(), up.edges(), rates, vmin=0, vmax=1, cmap=shades.cmap, rasterized=True)
        paint_contour(ax, rates, 0.5, _CONTOUR, "solid")
        if theory:
            paint_law(ax, grid_of(theory.excess, in_panel))
        for (_, marker), marked in marks.items():
            at = in_panel & marked
            ax.plot(across.places[column[at]], up.places[row[at]], marker=marker, **_MARK)

    keys, panel = levels(numbers, layout.row + layout.col)
    grids = [rates_in(panel == index) for index in range(len(keys))]
    legend: list[tuple[str, Artist]] = []
    if any(map(has_contour, grids)):
        legend.append(("50% success", Line2D([], [], color=_CONTOUR, linewidth=1.6)))
    if theory:
        legend.append((theory.legend, Line2D([], [], color=_LAW, linewidth=1.6, linestyle="dashed")))
    if any(map(np.ma.is_masked, grids)):
        legend.append(("no trials", Patch(**_MISSING)))
    legend += [(name, Line2D([], [], marker=marker, **_MARK)) for (name, marker), at in marks.items() if at.any()]
    colour_bar = (literal(f"success ({criterion})"), shades)
    notes = caveats(layout.counted, [figure.on], figure.pool)
    description = (
        f"The share of trials with {criterion}, against {subjects([layout.x, *layout.y], figure)}. White is all of "
        f"a cell's {trial_counts(counts)}, and black is none."
    )
    if theory:
        notes += theory.notes
        description += " The dashed line is where theory predicts that success begins."
        if not theory.notes and not np.nanmin(theory.excess) < 0 < np.nanmax(theory.excess):
            notes.append("The boundary that theory predicts lies outside these cells.")
    return Content(numbers, paint, notes, description, legend, colour_bar, inches=(3.4, 3.1))
