"""How a figure shows the uncertainty of its lines. The more lines share a panel, the less there is room for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gcs_analysis.data.axes import levels
from gcs_analysis.plots.layout import Layout
from gcs_ray.options.figure import Figure

# The most lines in a panel that get bands and dots by default, and the most that get bars.
_WITH_BANDS, _WITH_BARS = 3, 8


@dataclass(frozen=True)
class Spread:
    """`band` is "sd", "interval" or "none". It is drawn as a bar at each point if `as_bars`, and otherwise shaded."""

    band: str
    as_bars: bool
    dots: bool

    @classmethod
    def of(cls, layout: Layout, figure: Figure, usual: str) -> Self:
        """What the figure asks for, or else what suits its lines. A few lines get the `usual` band."""
        cells = layout.trials.cells
        panel, line = (levels(cells, axes)[1] for axes in (layout.row + layout.col, layout.hue))
        lines = int(pd.Series(line).groupby(panel).nunique().max())
        default = usual if lines <= _WITH_BANDS else "interval" if lines <= _WITH_BARS else "none"
        band = "interval" if (figure.band, figure.score) == ("sd", "success") else figure.band or default
        return cls(
            band, not figure.band and lines > _WITH_BANDS, lines <= _WITH_BANDS if figure.dots is None else figure.dots
        )

    def ends(self, numbers: pd.DataFrame, line: str) -> tuple[np.ndarray, np.ndarray]:
        """The edges of the band around the column `line`: "success", "mean" or "gmean"."""
        middle = numbers[line]
        if self.band == "interval":
            low, high = numbers[f"{line}_low"], numbers[f"{line}_high"]
        elif self.band == "none":
            low = high = middle
        elif line == "gmean":
            low, high = middle / numbers["gsd"], middle * numbers["gsd"]
        else:
            low, high = middle - numbers["sd"], middle + numbers["sd"]
        return low.to_numpy(), high.to_numpy()

    def clause(self, line: str) -> str:
        """For a caption."""
        within = f", within one {'geometric ' * (line == 'gmean')}SD"
        return {"interval": ", with its 95% interval", "sd": within, "none": ""}[self.band]

    def paint(self, ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, is_joined: bool) -> None:
        """Draw it for one line. Points that are not joined get a broad bar each."""
        if self.band == "none":
            return
        if self.as_bars and is_joined:
            ax.vlines(x, low, high, color=colour, linewidth=0.9, alpha=0.7)
        elif is_joined:
            ax.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
        else:
            ax.vlines(x, low, high, color=colour, linewidth=6, alpha=0.25)
