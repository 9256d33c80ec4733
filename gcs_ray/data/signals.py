"""A set of signals from a file or folder, and its arrangement to suit a decoder."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gcs_ray.core.errors import InputError, option
from gcs_ray.core.pictures import MOST_CHANNELS
from gcs_ray.data.arrays import as_array, is_nifti, pairs_as_complex, read_array
from gcs_ray.data.images import images_in, is_image
from gcs_ray.data.mnist import TEST_FILE, TRAINING_FILE, mnist_file_in


def _full_scale(array: np.ndarray, path: Path) -> int:
    """The integer that stands for 1."""
    low, high = int(array.min()), int(array.max())
    if is_image(path) and array.dtype in (np.uint8, np.uint16):
        return int(np.iinfo(array.dtype).max)
    if low >= 0 and high <= 1:
        return 1
    if array.dtype == np.uint8:
        return 255
    # A wider type does not tell the scale: int64 often holds 8-bit pixels, and uint16 a 12-bit camera's.
    if array.dtype == np.uint16 and high >= 2**15:
        return 2**16 - 1
    if low >= 0 and (high == 255 or (128 <= high < 255 and array.dtype != np.uint16)):
        return 255
    raise InputError(
        f"{path} holds {array.dtype} values from {low} to {high}, so their scale is unclear. "
        "Save them as floats, on the scale of the decoder's output"
    )


def _as_floats(array: np.ndarray, path: Path) -> np.ndarray:
    if array.dtype.kind in "biu":
        # A NIfTI file's integers are a scanner's intensities, which have no full scale.
        return np.divide(array, np.float32(1 if is_nifti(path) else _full_scale(array, path)), dtype=np.float32)
    single, double = (np.complex64, np.complex128) if array.dtype.kind == "c" else (np.float32, np.float64)
    return array.astype(single if array.itemsize <= np.dtype(single).itemsize else double, copy=False)


def _read_floats(path: Path, key: str | None) -> np.ndarray:
    array = read_array(path, key)
    if is_nifti(path):  # Its last axes count the slices, and then the volumes.
        array = np.ascontiguousarray(np.moveaxis(array.reshape(*array.shape[:2], -1, order="F"), -1, 0))
    return _as_floats(array, path)


def as_signals(value: Any) -> np.ndarray:
    """An array or tensor, as `read_signals` would give it from a file."""
    return np.atleast_2d(_as_floats(as_array(value), Path("the array")))


def pixel_range(signals: np.ndarray) -> tuple[float, float]:
    """The least and largest value, or modulus. For 8-bit pixels it is 0 and 1, even if no pixel is black or white."""
    least, most, is_8_bit = np.inf, -np.inf, signals.dtype.kind == "f"
    for part in np.array_split(signals, min(len(signals), 1 + signals.size // 2**18)):
        values = abs(part) if part.dtype.kind == "c" else part
        least, most = min(least, float(values.min())), max(most, float(values.max()))
        is_8_bit = is_8_bit and bool(abs(255 * values - np.rint(255 * values)).max() < 1e-4)
    return (0.0, 1.0) if is_8_bit and least >= 0 and 0.5 / 255 < most <= 1 else (least, most)


def _read_images(paths: list[Path], key: str | None) -> np.ndarray:
    images = [_read_floats(path, key) for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.shape[:2] != images[0].shape[:2]:
            raise InputError(
                f"the images differ in height and width: {paths[0]} is {list(images[0].shape[:2])} "
                f"and {path} is {list(image.shape[:2])}"
            )
    if all(image.ndim == 2 for image in images):
        return np.stack(images)
    return np.stack([np.moveaxis(image, -1, 0) if image.ndim == 3 else [image] * 3 for image in images])


def read_signals(path: Path, key: str | None = None) -> np.ndarray:
    """Signals (N, ...) as floats or complex numbers, with integer images scaled to [0, 1].

    Image files give (N, H, W) or (N, 3, H, W). An MNIST folder gives its test images, if it has them.
    """
    path = Path(path)
    if not path.is_dir():
        return _read_images([path], key) if is_image(path) else np.atleast_2d(_read_floats(path, key))
    if mnist := mnist_file_in(path, TEST_FILE) or mnist_file_in(path, TRAINING_FILE):
        return _read_floats(mnist, key)
    if not (paths := images_in(path)):
        raise InputError(f"{path} holds neither images nor MNIST; to read an array, name its file")
    return _read_images(paths, key)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _arrange(signals: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """The signals with their entries in the order of `shape`, where only one order is plausible."""
    have, want = _squeezed(signals.shape[1:]), _squeezed(shape)
    signals = signals.reshape(len(signals), *have)
    if have == want or (math.prod(have) == math.prod(want) and (len(have) == 1 or len(have) + len(want) == 3)):
        return signals
    if len(have) != 3:
        return None
    for axis, other in ((-1, 1), (1, -1)):
        moved = np.moveaxis(signals, axis, other)
        if signals.shape[axis] <= MOST_CHANNELS and moved.shape[1:] == want:
            return moved
        # Grey pictures are often saved as colour.
        grey = signals.take([0], axis)
        if signals.shape[axis] == 3 and len(want) < 3 and (signals == grey).all():
            return _arrange(grey, shape)
    return None


def _arrange_many_or_one(signals: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """`_arrange`, which is tried again with the whole array as one signal."""
    arranged, whole = _arrange(signals, shape), _squeezed(signals.shape)
    # Rows of the wrong length are not one image merely because they add up to a flat decoder's size.
    if arranged is None and not (len(_squeezed(shape)) == 1 and len(whole) == 2 and whole[0] != whole[1]):
        return _arrange(signals[None], shape)
    return arranged


def _from_pairs(signals: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray | None:
    """The signals with their real and imaginary parts joined. The axis of 2 may be the last, the second or the
    first."""
    axes = [
        axis for axis in dict.fromkeys((signals.ndim - 1, 1, 0)) if axis < signals.ndim and signals.shape[axis] == 2
    ]
    if len(axes) > 1 and axes[0] == 1 and signals.ndim > 2:
        raise InputError(
            f"{name} starts with two axes of 2, and either may hold its complex parts; save complex numbers"
        )
    found = (_arrange_many_or_one(np.atleast_2d(pairs_as_complex(signals, axis)), shape) for axis in axes)
    return next((arranged for arranged in found if arranged is not None), None)


def fit_shape(signals: np.ndarray, shape: tuple[int, ...], name: str, is_complex: bool = False) -> np.ndarray:
    """`arrange`, as a contiguous array of shape (N, *shape)."""
    return np.ascontiguousarray(arrange(signals, shape, name, is_complex)).reshape(-1, *shape)


def arrange(signals: np.ndarray, shape: tuple[int, ...], name: str, is_complex: bool = False) -> np.ndarray:
    """The N signals in an array, along the first axis and with their entries in the order of `shape`.

    They may be flat rows, a single signal, or have channels at either end. If they are to be complex, an axis of 2 may
    hold their parts. The result is a view where that is possible. `name` is for the message if they do not fit.
    """
    shape, have = tuple(shape), signals.shape
    arranged = _from_pairs(signals, shape, name) if is_complex and signals.dtype.kind != "c" else None
    if arranged is not None or (arranged := _arrange_many_or_one(signals, shape)) is not None:
        return arranged
    size, n = math.prod(have[1:]), math.prod(shape)
    if size == n and len(_squeezed(shape)) == 1:
        hint = f"Its output is flat, so the order of the channels is unclear: give the network a {option('shape')}"
    elif size == n:
        hint = "Reshaping would scramble them; transpose them to the decoder's order"
    elif size == 3 * n or n == 3 * size:
        hint = "One is in colour and the other grey"
    elif have[-1] == n or have[0] == n:
        hint = "The first axis, and only it, must count the signals"
    else:
        hint = "Resize or crop them first"
    raise InputError(f"{name} has shape {list(have)}, but the decoder's signals have shape {list(shape)}. {hint}")
