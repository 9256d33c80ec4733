"""From a mask or a list of rows, as people save them, to the rows of a basis. No torch is needed."""

import math

import numpy as np

from gcs_ray.core.errors import InputError, option
from gcs_ray.operators.centring import fourier_axes, from_centred, mask_looks_centred


def _as_lines(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """A mask of whole columns or rows, as (1, W) or (H, 1)."""
    axis = mask.shape.index(mask.size) - mask.ndim
    if height != width:
        marks_columns = mask.size == width
    elif mask.ndim == 3 and axis == -2:
        raise InputError(
            f"a mask of shape {list(mask.shape)} may mark columns or rows of a square image; "
            f"save it as [1, {width}] for columns, or [{height}, 1] for rows"
        )
    else:
        # In fastMRI's (1, 1, W, 1), the last axis stands for the real and imaginary parts.
        marks_columns = axis == -1 or mask.ndim > 3
    return mask.reshape((1, width) if marks_columns else (height, 1))


def _spread(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The mask, with an entry for each of the signal's."""
    lengths = tuple(length for length in mask.shape if length > 1)
    if mask.size == math.prod(shape) and (len(lengths) == 1 or lengths == tuple(side for side in shape if side > 1)):
        return mask.reshape(shape)
    if len(shape) > 1 and lengths == shape[-2:]:
        return np.broadcast_to(mask.reshape(lengths), shape)
    if len(shape) > 1 and len(lengths) == 1 and mask.size in shape[-2:]:
        return np.broadcast_to(_as_lines(mask, *shape[-2:]), shape)
    raise InputError(f"a mask of shape {list(mask.shape)} does not fit signals of shape {list(shape)}")


def _saved_rows(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    n = math.prod(shape)
    if array.shape == (*shape[-2:], 3) != shape:
        # A mask drawn in a paint program has its colours last.
        array = np.moveaxis(array, -1, 0) if shape[:-2] == (3,) else array.max(-1)
    levels = np.unique(array[array != 0])
    if array.ndim > 1 and len(levels) > 1:
        raise InputError(f"a mask must hold zero and one other value, but this one holds {len(levels)} others")
    if array.ndim > 1 or array.dtype.kind == "b" or (len(levels) <= 1 and array.size > 2):
        rows = np.flatnonzero(_spread(array != 0, shape))
    elif np.iscomplexobj(array) or (array % 1).any():
        raise InputError(f"the file is neither a mask of {n} entries nor a list of row numbers")
    else:
        rows = array.astype(np.int64).ravel()
    if not len(rows):
        raise InputError("the mask is all zeros, so nothing would be measured")
    if rows.min() < 0 or rows.max() >= n:
        raise InputError(f"rows must lie between 0 and {n - 1}, but span {rows.min()} to {rows.max()}")
    return rows


def mask_rows(
    array: np.ndarray,
    shape: tuple[int, ...],
    basis: object = "pixel",
    centred: bool | None = None,
) -> np.ndarray:
    """The rows of `basis` that a saved mask or list stands for, in the order in which it has them.

    A mask holds zero and one other value, such as 1 or 255. `centred` says whether its frequency zero is in the
    middle. If that is None and the mask looks so, it is refused.
    """
    rows, axes = _saved_rows(array, shape), fourier_axes(basis, shape)
    if centred and not axes:
        raise InputError(f"{option('centred')} is for the bases dft and dft-2d, whose frequencies have a middle")
    if centred is None and axes and mask_looks_centred(rows, axes):
        raise InputError(
            "the mask seems to have frequency zero in its middle, as after fftshift. If so, give "
            f"{option('centred', True)}; if frequency zero is its first entry, give {option('centred', False)}"
        )
    return from_centred(rows, axes) if centred else rows
