"""From a frame and a description to a matplotlib figure and the numbers behind it."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes

from gcs_analysis.data.trials import Trials
from gcs_analysis.plots import panels
from gcs_analysis.plots.captions import caption_of
from gcs_analysis.plots.convergence import convergence
from gcs_analysis.plots.curves import curves
from gcs_analysis.plots.images import images
from gcs_analysis.plots.layout import Layout, arrange
from gcs_analysis.plots.look import is_changed, settings_for
from gcs_analysis.plots.phase import phase
from gcs_ray.core.errors import require_choice
from gcs_ray.core.figure import Figure
from gcs_ray.core.style import Style

__all__ = ["Drawing", "Figure", "draw", "draw_layout"]

_KINDS = {"curves": curves, "convergence": convergence, "phase": phase, "images": images}
# Without dates, the same results give the same bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Drawing:
    """
    Attributes:
        canvas: The matplotlib figure.
        numbers: What it shows, as a table.
        notes: The counts and omissions that are printed under it.
        caption: Says what it shows, in full sentences.
    """

    canvas: Any
    numbers: pd.DataFrame
    notes: list[str]
    caption: str = ""
    settings: Mapping[Any, Any] = field(default_factory=lambda: settings_for(Style()), repr=False)

    def encode(self, form: str = "png") -> bytes:
        """The content of a png, pdf or svg file."""
        require_choice("format", form, _METADATA)
        file = io.BytesIO()
        with matplotlib.rc_context(dict(self.settings)):
            dpi = None if is_changed("savefig.dpi") else 150 if form == "png" else 300
            self.canvas.savefig(file, format=form, dpi=dpi, metadata=_METADATA[form])
        return file.getvalue()


def draw(frame: pd.DataFrame | Trials, figure: Figure | None = None, ax: Axes | None = None) -> Drawing:
    """Draw `figure`, by default rre against m: on a new grid of panels, or on `ax` if one panel is enough.

    Raises:
        InputError: If the frame lacks what the figure needs.
    """
    figure = figure or Figure()
    return draw_layout(arrange(Trials.of(frame), figure, one_panel=ax is not None), figure, ax)


def draw_layout(layout: Layout, figure: Figure, ax: Axes | None = None) -> Drawing:
    settings = settings_for(figure)
    with matplotlib.rc_context(settings):
        content = _KINDS[figure.kind](layout, figure)
        notes = layout.notes + content.notes
        printed = notes if figure.notes else []
        if ax is None:
            canvas: Any = panels.on_grid(layout, content, figure, printed)
        else:
            panels.on_axes(ax, content, figure, printed)
            canvas = ax.figure
    return Drawing(canvas, content.numbers, notes, caption_of(layout, figure, content.description, notes), settings)
