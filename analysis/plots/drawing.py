"""From a frame and a description to a matplotlib figure and the numbers behind it."""

import io
from dataclasses import dataclass
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes

from gcs_analysis.data.trials import Trials
from gcs_analysis.plots import panels
from gcs_analysis.plots.curves import curves
from gcs_analysis.plots.images import images
from gcs_analysis.plots.layout import arrange
from gcs_analysis.plots.phase import phase
from gcs_ray.core.errors import require_choice
from gcs_ray.core.figure import Figure

__all__ = ["Drawing", "Figure", "draw"]

_KINDS = {"curves": curves, "phase": phase, "images": images}
# Without dates, the same results give the same bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Drawing:
    """`canvas` is the matplotlib figure. `notes` are the counts and omissions printed under it."""

    canvas: Any
    numbers: pd.DataFrame
    notes: list[str]

    def encode(self, form: str = "png") -> bytes:
        require_choice("format", form, _METADATA)
        file = io.BytesIO()
        # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
        with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "gcs-ray"}):
            self.canvas.savefig(file, format=form, dpi=150 if form == "png" else 300, metadata=_METADATA[form])
        return file.getvalue()


def draw(frame: pd.DataFrame | Trials, figure: Figure | None = None, ax: Axes | None = None) -> Drawing:
    """Draw `figure`, by default rre against m: on a new grid of panels, or on `ax` if one panel is enough."""
    figure = figure or Figure()
    layout = arrange(Trials.of(frame), figure, one_panel=ax is not None)
    content = _KINDS[figure.kind](layout, figure)
    notes = layout.notes + content.notes
    if ax is None:
        return Drawing(panels.on_grid(layout, content, figure.title, notes), content.numbers, notes)
    panels.on_axes(ax, content, figure.title, notes)
    return Drawing(ax.figure, content.numbers, notes)
