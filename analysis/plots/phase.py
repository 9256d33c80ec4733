"""The success rate over two axes: white where every trial succeeds, black where none does."""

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
from gcs_analysis.stats.estimates import success_columns
from gcs_analysis.stats.notes import caveats, trial_counts
from gcs_analysis.stats.scoring import Criterion
from gcs_ray.core.figure import Figure

# The hatch keeps a missing cell apart from every shade of success, in grey print too.
_MISSING: dict[str, Any] = {"facecolor": "#DCEEFA", "edgecolor": COLOURS[0], "hatch": "////", "linewidth": 0}
_MARK: dict[str, Any] = {"linestyle": "none", "markersize": 4.5, "mfc": "white", "mec": "black", "mew": 0.6}
_CONTOUR = COLOURS[1]


def phase(layout: Layout, figure: Figure) -> Content:
    groups = group_cells(layout.trials.cells, layout.columns, figure.pool)
    criterion = Criterion.of(layout.trials.scores, figure.threshold, figure.on)
    counts = success_columns(layout.trials, groups, criterion)
    numbers = pd.concat([groups.keys, counts], axis=1)
    (across, column), (up, row) = (scale_of(numbers, axis, figure.labels) for axis in (layout.x, layout.y[0]))
    shades = ScalarMappable(Normalize(0, 1), "gray")
    marks = {
        ("unfinished", "o"): ((counts["pending"] > 0) & (counts["trials"] > 0)).to_numpy(),
        ("errors or NaNs", "X"): (counts["errors"] + counts["nans"] > 0).to_numpy(),
    }

    def rates_in(in_panel: np.ndarray) -> np.ma.MaskedArray:
        rates = np.full((len(up.places), len(across.places)), np.nan)
        rates[row[in_panel], column[in_panel]] = counts["success"][in_panel]
        return np.ma.masked_invalid(rates)

    def has_contour(rates: np.ma.MaskedArray) -> bool:
        continuous = across.numeric and up.numeric and min(rates.shape) > 1
        return bool(continuous and rates.count() and rates.min() < 0.5 < rates.max())

    def paint(ax: Axes, in_panel: np.ndarray) -> None:
        rates = rates_in(in_panel)
        across.apply(ax.xaxis)
        up.apply(ax.yaxis)
        ax.grid(False)
        if np.ma.is_masked(rates):
            ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=0, **_MISSING))
        # As a picture within a vector file, the cells have no hairline gaps between them.
        ax.pcolormesh(across.edges(), up.edges(), rates, vmin=0, vmax=1, cmap=shades.cmap, rasterized=True)
        if has_contour(rates):
            for colour, width in (("white", 3.0), (_CONTOUR, 1.6)):
                ax.contour(across.places, up.places, rates, [0.5], colors=colour, linewidths=width)
        for (_, marker), marked in marks.items():
            at = in_panel & marked
            ax.plot(across.places[column[at]], up.places[row[at]], marker=marker, **_MARK)

    keys, panel = levels(numbers, layout.row + layout.col)
    grids = [rates_in(panel == index) for index in range(len(keys))]
    legend: list[tuple[str, Artist]] = []
    if any(map(has_contour, grids)):
        legend.append(("50% success", Line2D([], [], color=_CONTOUR, linewidth=1.6)))
    if any(map(np.ma.is_masked, grids)):
        legend.append(("no trials", Patch(**_MISSING)))
    legend += [(name, Line2D([], [], marker=marker, **_MARK)) for (name, marker), at in marks.items() if at.any()]
    colour_bar = (literal(f"success ({criterion})"), shades)
    notes = caveats(layout.counted, [figure.on], figure.pool)
    description = (
        f"The share of trials with {criterion}, against {subjects([layout.x, *layout.y], figure)}. White is all of "
        f"a cell's {trial_counts(counts)}, and black is none."
    )
    return Content(numbers, paint, notes, description, legend, colour_bar, inches=(3.4, 3.1))
