"""Recovered images beside their signals, with one trial for each cell.

The trial shown is the first that most cells kept, never the best. Where a row's signal is the same throughout it stands
once, on the left; otherwise each recovery has its own signal above it.
"""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from PIL import Image, ImageOps

from gcs_analysis.data.axes import group, levels
from gcs_analysis.data.loading import PICTURES
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import column_name, listed, row_names, score_name, value_name
from gcs_analysis.plots.captions import subjects
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.look import points
from gcs_analysis.plots.panels import Content
from gcs_analysis.plots.style import literal, shortened
from gcs_analysis.stats.scoring import caveats
from gcs_analysis.stats.study import IMAGE_SCORES, has_real_signals, study_of
from gcs_ray.core.errors import InputError
from gcs_ray.core.figure import Figure
from gcs_ray.core.pictures import as_picture

_MOST_COLUMNS, _MOST_COLUMNS_OF_PAIRS, _MOST_ROWS = 12, 8, 12
# Small images are enlarged by whole pixels to about the first size, and large ones reduced to the second.
_LEAST_PIXELS, _MOST_PIXELS = 112, 512
_WIDEST_INCHES = 11.0
_SCORE_FORMATS = {"rre": "{:.1e}", "psnr": "{:.1f} dB", "ssim": "{:.3f}"}
_DIFFERENCE_COLOURS = "magma"
_MOST_OVERSHOOT = 50.0


@dataclass(frozen=True)
class _Grid:
    """Where things lie in a block, in its pixels. A block is one picture, which is far quicker to draw than many."""

    tile: tuple[int, int]
    gap: int
    text: int  # The height of the scores under a recovery.
    tiles: int  # For each recovery: 2 with its difference.
    signal_above: bool

    def left(self, column: int) -> int:
        """Column -1 is the signal's, where it stands on the left."""
        first = 0 if self.signal_above else self.tile[0] + 3 * self.gap
        return 0 if column < 0 else first + column * (self.width + (self.tiles * 2 - 1) * self.gap)

    def top(self, row: int, of_signal: bool = False) -> int:
        above = self.signal_above * (self.tile[1] + self.gap)
        return row * (above + self.tile[1] + self.text) + (0 if of_signal else above)

    @property
    def width(self) -> int:
        return self.tiles * (self.tile[0] + self.gap) - self.gap


def pictured(trials: Trials) -> pd.DataFrame | None:
    """The rows that kept images, and not signals without a height and width; None if images were not loaded."""
    found = []
    for rows in trials.pieces("item", *IMAGE_SCORES, *PICTURES):
        if "x_hat" not in rows:
            return None
        rows = rows[rows["x_hat"].notna() & rows["shape"].notna()]
        found.append(
            rows.loc[np.array([len(shape) in (2, 3) for shape in rows["shape"]], bool)].astype({"status": str})
        )
    return pd.concat(found, ignore_index=True).sort_values(["cell", "trial"])


def _one_trial_each(rows: pd.DataFrame, point: np.ndarray) -> pd.DataFrame:
    """By point. All have the same trial and so the same image; a cell that lacks it shows none, and not another."""
    trial = pd.Series(point).groupby(rows["trial"].to_numpy()).nunique().idxmax()
    chosen = rows.set_axis(point)[(rows["trial"] == trial).to_numpy()]
    return chosen[~chosen.index.duplicated()]


def _shades(trial: pd.Series) -> tuple[float, float]:
    """The values that are black and white: 0 or -1, and 1, unless the signal is on another scale.

    A network with a linear end overshoots them, which is no other scale.
    """
    least, most = float(trial["x_true"].min()), float(trial["x_true"].max())
    is_within = least >= -1.001 and most <= 1.001
    if most >= 0.5 and (is_within or (most <= _MOST_OVERSHOOT and not trial["is_real"])):
        return -1.0 if is_within and least < -0.05 else 0.0, 1.0
    return min(least, 0.0), most if most > min(least, 0) else 1.0


def _picture(trial: pd.Series, column: str) -> np.ndarray:
    """With black at 0 and white at 1."""
    black, white = _shades(trial)
    return as_picture(((np.nan_to_num(trial[column]) - black) / (white - black)).reshape(trial["shape"]))


def _difference(trial: pd.Series) -> np.ndarray:
    largest: np.ndarray = np.atleast_3d(abs(_picture(trial, "x_hat") - _picture(trial, "x_true"))).max(-1)
    return largest


def _difference_scale(chosen: pd.DataFrame) -> ScalarMappable:
    """One for the whole figure. It fits the typical recovery, so that the worst does not turn the others black."""
    typical = np.median([np.quantile(_difference(trial), 0.995) for _, trial in chosen.iterrows()])
    return ScalarMappable(Normalize(0, float(f"{typical:.1g}") or 1), colormaps[_DIFFERENCE_COLOURS])


def _tile(values: np.ndarray, size: tuple[int, int]) -> Image.Image:
    picture = Image.fromarray((255 * values.clip(0, 1)).round().astype(np.uint8)).convert("RGBA")
    method = Image.Resampling.NEAREST if picture.width <= size[0] else Image.Resampling.BOX
    # A frame, since the paper's digits are black on white.
    return ImageOps.expand(ImageOps.pad(picture, size, method), 1, "gray")


def _grid(chosen: pd.DataFrame, columns: int, tiles: int, lines: int, signal_above: bool) -> tuple[_Grid, float]:
    """And its pixels per inch. Larger images get the room to show their detail."""
    height, width = max((_picture(trial, "x_true").shape[:2] for _, trial in chosen.iterrows()), key=max)
    side = max(height, width)
    zoom = -(-_LEAST_PIXELS // side) if side <= _MOST_PIXELS else _MOST_PIXELS / side
    tile = max(round(width * zoom), _LEAST_PIXELS // 2), max(round(height * zoom), 1)
    inches = np.clip(_WIDEST_INCHES / (columns * tiles + 1), 0.62, 1.25 if side >= 64 else 0.9 if side >= 32 else 0.62)
    per_inch = max(tile[0], 0.8 * tile[1]) / inches
    text = round(per_inch * (lines * 1.2 + 0.7) * points("small") / 72)
    return _Grid(tile, max(round(0.025 * per_inch), 3), text, tiles, signal_above), per_inch


def _wrapped(text: str, width: int) -> str:
    return literal(textwrap.fill(text, width))


def images(layout: Layout, figure: Figure) -> Content:
    if (rows := pictured(layout.trials)) is None:
        raise InputError("the frame has no images: read it with gcs_analysis.load(out, images=True)")
    if rows.empty:
        raise InputError(
            "no trial kept an image: the signals have no height and width, or the spec's first "
            "`pictures` trials are unfinished or served for tuning"
        )
    groups = group(layout.trials.cells, layout.columns, figure.pool)
    rows = rows.assign(is_real=has_real_signals(groups.cells)[rows["cell"]])
    chosen, quality = _one_trial_each(rows, groups.of_cell[rows["cell"]]), study_of(layout.counted).quality
    scores, has_differences = quality or ("rre",), bool(quality) if figure.differences is None else figure.differences
    ids = groups.cells["cell_id"].iloc[chosen["cell"]].astype(str).to_numpy() + "-" + chosen["trial"].astype(str)
    listed_columns = ["trial_id", "item", "status", *dict.fromkeys(["rre", "psnr", *scores])]
    numbers = groups.keys.join(chosen.assign(trial_id=ids)[listed_columns])
    notes = caveats(layout.counted, pool=figure.pool)
    most_columns = _MOST_COLUMNS_OF_PAIRS if has_differences else _MOST_COLUMNS
    for columns, most in (([layout.x], most_columns), (layout.y, _MOST_ROWS)):
        keys, place = levels(numbers, columns)
        if len(keys) > most and not set(columns) & set(figure.where):
            numbers = numbers[np.isin(place, np.linspace(0, len(keys) - 1, most).round())]
            notes.append(f"{most} of {len(keys)} values of {subjects(columns, figure)} are shown.")
    (across, column), (down, row) = levels(numbers, [layout.x]), levels(numbers, layout.y)
    lines = levels(numbers, layout.row + layout.col + layout.y)[1]
    signals = chosen["x_true"].reindex(numbers.index).groupby(lines)
    # One signal computed in two batches may differ by rounding.
    signal_above = not all(_all_close(list(line.dropna())) for _, line in signals)
    grid, per_inch = _grid(
        chosen, len(across), 1 + has_differences, 1 if has_differences else len(scores), signal_above
    )
    size = grid.left(len(across) - 1) + grid.width + 2, grid.top(len(down), of_signal=True)
    scale = _difference_scale(chosen) if has_differences else None
    names = [_wrapped(name, 18) for name in row_names(down, figure.labels, shortened)]
    per_character = 0.62 * points("small") / 72
    room = max(int(grid.width / per_inch / per_character), 6)
    headings = [_wrapped(shortened(value_name(value, figure.labels)), room) for value in across[layout.x]]
    margins = (
        per_character * max(9 * signal_above, *(len(line) for name in names for line in name.split("\n"))),
        0.45 + 0.15 * max(heading.count("\n") + 1 for heading in headings) + 0.25 * bool(layout.row + layout.col),
    )
    shrink = min((figure.size[0] - margins[0] - 0.9) * per_inch / size[0], 1) if figure.size else 1
    text: dict[str, Any] = {
        "ha": "center",
        "va": "top",
        "fontsize": max(points("small") * shrink, 4),
        "in_layout": False,
    }

    def paint(ax: Axes, in_panel: np.ndarray) -> None:
        block = Image.new("RGBA", size)
        for point, i, j in zip(numbers.index[in_panel], row[in_panel], column[in_panel], strict=True):
            x, y = grid.left(int(j)), grid.top(int(i))
            if point not in chosen.index:
                ax.text(x + grid.width / 2, y + grid.tile[1] / 3, "no\nimage", alpha=0.6, **text)
                continue
            trial = chosen.loc[point]
            block.paste(_tile(_picture(trial, "x_hat"), grid.tile), (x, y))
            block.paste(_tile(_picture(trial, "x_true"), grid.tile), (x * signal_above, grid.top(int(i), True)))
            if scale:
                colours = scale.to_rgba(_difference(trial))[..., :3]
                block.paste(_tile(colours, grid.tile), (x + grid.tile[0] + grid.gap, y))
            values = [_SCORE_FORMATS[name].format(trial[name]) for name in scores if not np.isnan(trial[name])]
            ax.text(
                x + grid.width / 2, y + grid.tile[1] + 1.5 * grid.gap, (", " if scale else "\n").join(values), **text
            )
        ax.imshow(block, aspect="auto")
        ticks = {grid.left(j) + grid.width / 2: heading for j, heading in enumerate(headings)}
        ticks = ({} if signal_above else {grid.tile[0] / 2: literal(figure.labels.get("signal", "signal"))}) | ticks
        ax.set_xticks(list(ticks), list(ticks.values()))
        ticks = {grid.top(i) + grid.tile[1] / 2: name or "recovered" * signal_above for i, name in enumerate(names)}
        ticks |= {grid.top(i, True) + grid.tile[1] / 2: "signal" for i in range(len(names) * signal_above)}
        ax.set_yticks(list(ticks), list(ticks.values()))
        ax.set_frame_on(False)
        ax.grid(False)
        ax.set_xlabel(literal(column_name(layout.x, figure.labels)))
        ax.xaxis.set_label_position("top")
        ax.tick_params(which="both", length=0, labelsize="small", labeltop=True, labelbottom=False)

    items = chosen["item"].dropna().unique()
    source = f"image {items[0]:.0f} of the signals" if len(items) == 1 else f"trial {chosen['trial'].iloc[0]}"
    score_names = listed([score_name(name, figure.labels) for name in scores])
    caption = (
        f"Recoveries of {source}, with a column for each {column_name(layout.x, figure.labels)}"
        f"{f' and a row for each {subjects(layout.y, figure)}' * bool(layout.y)}. "
        f"The true signal is {'above each' if signal_above else 'on the left'}."
        f"{' Beside each is its absolute error, on one scale for the whole figure.' * has_differences}"
    )
    bar = ("absolute error / range of the image", scale) if scale else None
    inches = size[0] / per_inch + margins[0], size[1] / per_inch + margins[1]
    notes.insert(0, f"Under each recovery: its {score_names}.")
    return Content(numbers.reset_index(drop=True), paint, notes, caption, (), bar, inches, has_pictures=True)


def _all_close(signals: list[np.ndarray]) -> bool:
    return all(x.shape == signals[0].shape and np.allclose(x, signals[0], atol=1e-4 * abs(x).max()) for x in signals)
