"""Poisson-disc sampling by throwing darts, which is sequential and so is compiled by numba."""

from pathlib import Path

import numpy as np
from numpy import ndarray

from gcs_ray.runtime.jit import cached_njit

_kernel = cached_njit([Path(__file__)], nogil=True)
_BISECTIONS = 12


@_kernel
def _throw(order: ndarray, radii: ndarray, size: float, is_fixed: ndarray, kept: ndarray) -> int:
    """Fill `kept` with the points in `order` that no earlier one's disc covers, and return how many there were."""
    height, width = radii.shape
    is_covered, count = np.zeros((height, width), np.bool_), 0
    for point in order:
        row, column = divmod(point, width)
        if is_covered[row, column] and not is_fixed[point]:
            continue
        kept[count], count = point, count + 1
        if count == len(kept):
            break
        radius = size * radii[row, column]
        for i in range(max(row - int(radius), 0), min(row + int(radius) + 1, height)):
            reach = int(np.sqrt(radius**2 - (i - row) ** 2))
            is_covered[i, max(column - reach, 0) : column + reach + 1] = True
    return count


def poisson_disc(order: ndarray, radii: ndarray, is_fixed: ndarray, m: int) -> ndarray:
    """m flat points, with discs in proportion to `radii` (H, W) and as large as leaves room for that many.

    `order` is the order in which points are tried, with those that are always taken, `is_fixed`, first.
    """
    # The size of the discs is doubled until fewer than m points fit, and is then bisected.
    kept, fits, too_large = np.empty(m, np.int64), 0.0, 1.0
    while _throw(order, radii, too_large, is_fixed, kept) == m and too_large * radii.min() < sum(radii.shape):
        fits, too_large = too_large, 2 * too_large
    for _ in range(_BISECTIONS):
        size = (fits + too_large) / 2
        fits, too_large = (size, too_large) if _throw(order, radii, size, is_fixed, kept) == m else (fits, size)
    _throw(order, radii, fits, is_fixed, kept)
    return kept
