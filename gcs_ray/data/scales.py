"""Integers as floats, and the range of a data set's values."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gcs_ray.runtime.errors import InputError


def full_scale(dtype: np.dtype, low: int, high: int, name: str) -> int:
    """The integer that stands for 1, in an array whose values reach from `low` to `high`."""
    if low >= 0 and high <= 1:
        return 1
    if dtype == np.uint8:
        return 255
    # A wider type does not tell the scale: int64 often holds 8-bit pixels, and uint16 a 12-bit camera's.
    if dtype == np.uint16 and high >= 2**15:
        return 2**16 - 1
    if low >= 0 and (high == 255 or (128 <= high < 255 and dtype != np.uint16)):
        return 255
    raise InputError(
        f"{name} holds {dtype} values from {low} to {high}, so their scale is unclear. "
        "Save them as floats, on the scale of the decoder's output"
    )


def float_type(dtype: np.dtype) -> np.dtype:
    """Single precision, unless these are floats that have more."""
    single, double = map(np.dtype, (np.complex64, np.complex128) if dtype.kind == "c" else (np.float32, np.float64))
    return double if dtype.kind in "fc" and dtype.itemsize > single.itemsize else single


def as_floats(array: np.ndarray, scale: int) -> np.ndarray:
    """Integers are divided by the `scale`."""
    if array.dtype.kind in "biu":
        return np.divide(array, np.float32(scale), dtype=np.float32)
    return array.astype(float_type(array.dtype), copy=False)


@dataclass
class Span:
    """The least and largest value, or modulus, of the arrays that have been added."""

    least: float = np.inf
    most: float = -np.inf
    is_8_bit: bool = True

    def add(self, array: np.ndarray, is_8_bit: bool = False) -> None:
        """`is_8_bit` says that the values are known to be multiples of 1 / 255."""
        values = abs(array) if array.dtype.kind == "c" else array
        self.least, self.most = min(self.least, float(values.min())), max(self.most, float(values.max()))
        if self.is_8_bit and not is_8_bit:
            self.is_8_bit = array.dtype.kind == "f" and bool(abs(255 * values - np.rint(255 * values)).max() < 1e-4)

    @property
    def ends(self) -> tuple[float, float]:
        """For 8-bit pixels they are 0 and 1, even if no pixel is black or white."""
        is_unit = self.is_8_bit and self.least >= 0 and 0.5 / 255 < self.most <= 1
        return (0.0, 1.0) if is_unit else (self.least, self.most)


def span_of(arrays: Iterable[np.ndarray]) -> tuple[float, float]:
    span = Span()
    for array in arrays:
        span.add(array)
    return span.ends
