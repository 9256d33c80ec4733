"""Recovered images beside their signals, one trial for each cell.

The trial shown is the first that kept its images, never the best. Where a row's signal is the same
throughout it stands once, on the left; otherwise each recovery has its own signal above it.
"""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image, ImageOps

from gcs_analysis.data.axes import group, levels, shown
from gcs_analysis.data.loading import PICTURES
from gcs_analysis.data.trials import Trials
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.panels import Content
from gcs_analysis.plots.style import axis_name, label, names_of
from gcs_analysis.stats.scoring import caveats
from gcs_ray.core.errors import InputError
from gcs_ray.core.figure import Figure
from gcs_ray.core.pictures import as_picture

_MOST_COLUMNS, _MOST_ROWS = 12, 8
# A block is one picture, which is far quicker to draw than one for each trial. In its pixels: an image,
# the gap between images, and the room under a recovery for its error.
_TILE, _GAP, _CAPTION, _PER_INCH = 112, 6, 28, 200


def pictured(trials: Trials) -> pd.DataFrame | None:
    """The rows that kept images, and not signals without a height and width; None if images were not loaded."""
    found = []
    for rows in trials.pieces("psnr", *PICTURES):
        if "x_hat" not in rows:
            return None
        rows = rows[rows["x_hat"].notna() & rows["shape"].notna()]
        found.append(
            rows.loc[np.array([len(shape) in (2, 3) for shape in rows["shape"]], bool)].astype({"status": str})
        )
    return pd.concat(found, ignore_index=True).sort_values(["cell", "trial"])


def images(layout: Layout, figure: Figure) -> Content:
    if (rows := pictured(layout.trials)) is None:
        raise InputError("the frame has no images: read it with gcs_analysis.load(out, images=True)")
    if rows.empty:
        raise InputError("no trial kept an image: these signals have no height and width, or none is finished")
    groups = group(layout.trials.cells, layout.columns, figure.pool)
    points, first = np.unique(groups.of_cell[rows["cell"]], return_index=True)
    chosen = rows.iloc[first].set_axis(points)
    ids = [
        f"{groups.cells['cell_id'].iloc[cell]}-{trial}"
        for cell, trial in zip(chosen["cell"], chosen["trial"], strict=True)
    ]
    numbers = groups.keys.join(chosen.assign(trial_id=ids)[["trial_id", "status", "rre", "psnr"]])
    notes = ["Under each recovery is its rre.", *caveats(layout.trials, pool=figure.pool)]
    for columns, most in (([layout.x], _MOST_COLUMNS), (layout.y, _MOST_ROWS)):
        keys, place = levels(numbers, columns)
        if len(keys) > most and not set(columns) & set(figure.where):
            numbers = numbers[np.isin(place, np.linspace(0, len(keys) - 1, most).round())]
            notes.append(f"{most} of {len(keys)} values of {', '.join(columns)} are shown.")
    (across, column), (down, row) = levels(numbers, [layout.x]), levels(numbers, layout.y)
    lines = levels(numbers, layout.row + layout.col + layout.y)[1]
    signals = chosen["x_true"].reindex(numbers.index).groupby(lines)
    # One signal computed in two batches may differ by rounding.
    one_signal = all(_all_close(list(line.dropna())) for _, line in signals)
    left, above = int(one_signal), int(not one_signal)
    pitch = _TILE + _GAP
    step = above * pitch + _TILE + _CAPTION
    width, height = (left + len(across)) * pitch, len(down) * step
    names, middle = names_of(down), _TILE // 2

    def paint(ax: Axes, in_panel: np.ndarray) -> None:
        block = Image.new("RGB", (width, height), "white")
        for point, i, j in zip(numbers.index[in_panel], row[in_panel], column[in_panel], strict=True):
            x, y = int((left + j) * pitch), int(i * step + above * pitch)
            if point not in chosen.index:
                ax.text(x + middle, y + middle, "no\nimage", ha="center", va="center", fontsize=6, color="0.4")
                continue
            trial = chosen.loc[point]
            block.paste(_tile(trial, "x_hat"), (x, y))
            block.paste(_tile(trial, "x_true"), (x * above, int(i * step)))
            error = f"{trial['rre']:.0e}"
            ax.text(x + middle, y + _TILE + 4, error, ha="center", va="top", fontsize=6, in_layout=False)
        ax.imshow(block)
        headings = ["signal"] * left + [label(shown(value)) for value in across[layout.x]]
        ax.set_xticks(np.arange(len(headings)) * pitch + middle, headings)
        ticks = {i * step + above * pitch + middle: name or "recovered" * above for i, name in enumerate(names)}
        ticks |= {i * step + middle: "signal" for i in range(len(names) * above)}
        ax.set_yticks(list(ticks), list(ticks.values()))
        ax.set_frame_on(False)
        ax.set_xlabel(axis_name(layout.x), fontsize=9)
        ax.xaxis.set_label_position("top")
        ax.tick_params(length=0, labelsize=8, labeltop=True, labelbottom=False)
        if max(map(len, headings)) > 8:
            ax.tick_params(axis="x", labelrotation=90)

    margin = 0.07 * max(9 * above, *map(len, names))
    inches = (width / _PER_INCH + margin, height / _PER_INCH + 0.75)
    return Content(numbers.reset_index(drop=True), paint, notes, inches=inches, shared=False)


def _all_close(signals: list[np.ndarray]) -> bool:
    return all(x.shape == signals[0].shape and np.allclose(x, signals[0], atol=1e-4) for x in signals)


def _tile(trial: pd.Series, column: str) -> Image.Image:
    """Values are clamped to [0, 1], or to [-1, 1] if the true signal spans that."""
    truth = trial["x_true"]
    lowest = -1 if -1.001 <= truth.min() < -0.05 and truth.max() <= 1.001 else 0
    shades = np.clip((np.nan_to_num(trial[column]) - lowest) / (1 - lowest), 0, 1)
    picture = Image.fromarray(as_picture((255 * shades).round().astype(np.uint8).reshape(trial["shape"])))
    method = Image.Resampling.NEAREST if max(picture.size) <= _TILE else Image.Resampling.BOX
    # A frame, since the paper's digits are black on white.
    return ImageOps.expand(ImageOps.pad(picture.convert("RGB"), (_TILE, _TILE), method, "white"), 1, "gray")
