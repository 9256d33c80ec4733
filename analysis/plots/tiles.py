"""The pixels of a figure of images. A tile is one image, and a block is a grid of tiles pasted into one picture.

One picture for a whole block is far quicker to draw than one for each tile. A `trial` here is a row with "x_true",
"x_hat", "shape", and "is_real", which says whether its signal is a real image.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from PIL import Image, ImageDraw, ImageOps

from gcs_analysis.plots.settings import points
from gcs_ray.data.pictures import as_picture

# Small images are enlarged by whole pixels to about the first size, and large ones reduced to the second.
_LEAST_PIXELS, _MOST_PIXELS = 112, 512
_WIDEST_INCHES = 11.0
_DIFFERENCE_COLOURS = "magma"
# A network that ends in a linear layer may generate values up to this, and still mean 1 to be white.
_MOST_OVERSHOOT = 50.0
# An inset takes this share of a side of its image.
_INSET, _INSET_COLOUR = 0.45, "#F0E442"
Zoom = tuple[float, float, float, float]


@dataclass(frozen=True)
class Grid:
    """Where things lie in a block, in its pixels.

    Attributes:
        tile: The width and height of a tile.
        gap: The space between two tiles.
        text: The height of the scores under a recovery.
        tiles: The number of tiles for each recovery, which is 2 if it has its difference beside it.
        signal_rows: How many of the first rows have their signals above them. With 0, a row's signal is on its left.
        per_inch: The number of pixels in an inch of the figure.
        zoom: The part of each image that its inset shows, as a figure's option has it; or None.
    """

    tile: tuple[int, int]
    gap: int
    text: int
    tiles: int
    signal_rows: int
    per_inch: float
    zoom: Zoom | None

    @property
    def width(self) -> int:
        """Of one recovery, with any difference."""
        return self.tiles * (self.tile[0] + self.gap) - self.gap

    def left(self, column: int) -> int:
        first = 0 if self.signal_rows else self.tile[0] + 3 * self.gap
        return first + column * (self.width + (self.tiles * 2 - 1) * self.gap)

    def top(self, row: int, of_signal: bool = False) -> int:
        signals_above = min(row + (not of_signal), self.signal_rows)
        return row * (self.tile[1] + self.text) + signals_above * (self.tile[1] + self.gap)

    def paste(self, block: Image.Image, trial: pd.Series, row: int, column: int, scale: ScalarMappable | None) -> None:
        """Paste a trial's recovery and its signal; and given a colour `scale`, their difference."""
        x, y = self.left(column), self.top(row)
        block.paste(self._tile(_picture(trial, "x_hat")), (x, y))
        signal_place = (x, self.top(min(row, self.signal_rows - 1), of_signal=True)) if self.signal_rows else (0, y)
        block.paste(self._tile(_picture(trial, "x_true")), signal_place)
        if scale:
            colours = scale.to_rgba(_difference(trial))[..., :3]
            block.paste(self._tile(colours), (x + self.tile[0] + self.gap, y))

    def _tile(self, values: np.ndarray) -> Image.Image:
        """The picture as large as fits into a tile, and in its middle."""
        picture = Image.fromarray((255 * values.clip(0, 1)).round().astype(np.uint8)).convert("RGBA")
        method = Image.Resampling.NEAREST if picture.width <= self.tile[0] else Image.Resampling.BOX
        fitted = ImageOps.contain(picture, self.tile, method)
        if self.zoom:
            _add_inset(fitted, picture, self.zoom)
        # A frame shows the edge of an image that has a white background.
        framed, tile = ImageOps.expand(fitted, 1, "gray"), Image.new("RGBA", (self.tile[0] + 2, self.tile[1] + 2))
        tile.paste(framed, ((tile.width - framed.width) // 2, (tile.height - framed.height) // 2))
        return tile


def _add_inset(fitted: Image.Image, picture: Image.Image, zoom: Zoom) -> None:
    """Outline the part on the `fitted` copy of the `picture`, and enlarge it in the corner that is farthest from it."""
    corner, sides, size = np.array(zoom[:2]), np.array(zoom[2:]), np.array(fitted.size)
    part = np.array([corner, corner + sides]).clip(max=1)
    inset = np.maximum(size * sides * _INSET / sides.max(), 1).astype(int)
    place = np.where(corner + sides / 2 > 0.5, 0, size - inset)
    pen, width = ImageDraw.Draw(fitted), max(size.max() // 100, 1)
    pen.rectangle((part * (size - 1)).ravel().tolist(), outline=_INSET_COLOUR, width=width)
    box = tuple((part * picture.size).ravel().tolist())
    fitted.paste(picture.resize(tuple(inset.tolist()), Image.Resampling.NEAREST, box), tuple(place.tolist()))
    pen.rectangle([*place.tolist(), *(place + inset - 1).tolist()], outline=_INSET_COLOUR, width=width)


def grid_for(
    trials: pd.DataFrame, columns: int, tiles: int, text_lines: int, signal_rows: int, zoom: Zoom | None
) -> Grid:
    """A grid that suits the trials' images. Larger images get the room to show their detail."""
    height, width = np.max([_picture(trial, "x_true").shape[:2] for _, trial in trials.iterrows()], 0).tolist()
    side = max(height, width)
    factor = math.ceil(_LEAST_PIXELS * (2 if zoom else 1) / side) if side <= _MOST_PIXELS else _MOST_PIXELS / side
    tile = max(round(width * factor), _LEAST_PIXELS // 2), max(round(height * factor), 1)
    # A tile's width in inches: its share of the page, within limits.
    least, most = 0.62, 1.25 if side >= 64 else 0.9 if side >= 32 else 0.62
    inches = np.clip(_WIDEST_INCHES / (columns * tiles + 1), least, most)
    per_inch = max(tile[0], 0.8 * tile[1]) / inches
    text = round(per_inch * (text_lines * 1.2 + 0.7) * points("small") / 72)
    return Grid(tile, max(round(0.025 * per_inch), 3), text, tiles, signal_rows, per_inch, zoom)


def _black_and_white(trial: pd.Series) -> tuple[float, float]:
    """The values to show as black and as white: 0 or -1, and 1, unless the signal is on another scale."""
    least, most = float(trial["x_true"].min()), float(trial["x_true"].max())
    if most >= 0.5 and least >= -1.001 and most <= 1.001:
        return (-1.0 if least < -0.05 else 0.0), 1.0
    if 0.5 <= most <= _MOST_OVERSHOOT and not trial["is_real"]:
        return 0.0, 1.0
    black = min(least, 0.0)
    return black, (most if most > black else 1.0)


def _picture(trial: pd.Series, column: str) -> np.ndarray:
    """The trial's image in this column, with black at 0 and white at 1."""
    black, white = _black_and_white(trial)
    return as_picture(((np.nan_to_num(trial[column]) - black) / (white - black)).reshape(trial["shape"]))


def _difference(trial: pd.Series) -> np.ndarray:
    """Each pixel's absolute error, in the channel where it is largest."""
    largest: np.ndarray = np.atleast_3d(abs(_picture(trial, "x_hat") - _picture(trial, "x_true"))).max(-1)
    return largest


def difference_scale(trials: pd.DataFrame) -> ScalarMappable:
    """The colours of all differences. They fit the typical recovery, so that the worst does not turn the rest black."""
    typical = np.median([np.quantile(_difference(trial), 0.995) for _, trial in trials.iterrows()])
    return ScalarMappable(Normalize(0, float(f"{typical:.1g}") or 1), colormaps[_DIFFERENCE_COLOURS])
