"""BART's arrays: `x.cfl` holds complex64 values in column-major order, and `x.hdr` the lengths of its axes."""

import math

import numpy as np

from gcs_ray.data.places import Place
from gcs_ray.runtime.errors import InputError, option

CFL_SUFFIXES = (".cfl", ".hdr")
# BART's first three axes are those of space. The next two count the coils and the sets of coil maps.
_COILS, _SETS = 3, 4
_VALUES = np.dtype("<c8")


def _shape_in(header: bytes, size: int, name: str) -> tuple[int, ...]:
    """The lengths in the text of a header, without the 1s at their end. `size` is that of the values, in bytes."""
    lines = [line.strip() for line in header.decode(errors="replace").splitlines()]
    words = lines[lines.index("# Dimensions") + 1].split() if "# Dimensions" in lines[:-1] else []
    if not words or not all(word.isdecimal() and int(word) for word in words):
        raise InputError(f"the header of {name} is not BART's, which has the line '# Dimensions' and then the lengths")
    shape = [int(word) for word in words]
    while len(shape) > 1 and shape[-1] == 1:
        shape.pop()
    if size != (needed := _VALUES.itemsize * math.prod(shape)):
        raise InputError(f"{name} has {size:,} bytes, but the shape {shape} in its header needs {needed:,}")
    return tuple(shape)


def _stored_shape(path: Place) -> tuple[int, ...]:
    values, header = (path.with_suffix(suffix) for suffix in CFL_SUFFIXES)
    for file in (file for file in (values, header) if not file.is_file()):
        raise InputError(f"{file} does not exist; a BART array is a .cfl file with a .hdr file beside it")
    return _shape_in(header.read_bytes(), values.stat().st_size, str(values))


def _values(path: Place, start: int, count: int) -> np.ndarray:
    with path.with_suffix(".cfl").open("rb") as file:
        file.seek(start * _VALUES.itemsize)
        return np.frombuffer(bytearray(file.read(count * _VALUES.itemsize)), _VALUES)


def read_cfl(path: Place) -> np.ndarray:
    """The array of `x.cfl`, with its axes in BART's order. `path` may name either of the two files."""
    shape = _stored_shape(path)
    return _values(path, 0, math.prod(shape)).reshape(shape, order="F")


def slices_shape(path: Place) -> tuple[int, int, int, int]:
    """The `planes_shape` of a file."""
    return planes_shape(_stored_shape(path), str(path))


def read_cfl_slice(path: Place, shape: tuple[int, ...], position: int) -> np.ndarray:
    """One slice (C, H, W) of a file whose `slices_shape` is `shape`."""
    _, coils, height, width = shape
    return _values(path, position * coils * height * width, coils * height * width).reshape(coils, width, height).mT


def planes_shape(shape: tuple[int, ...], name: str) -> tuple[int, int, int, int]:
    """The numbers of slices and coils, the height and the width. Every axis after the sets of maps counts slices."""
    lengths = (*shape, 1, 1, 1, 1)
    if lengths[_SETS] > 1:
        raise InputError(
            f"{name} holds {lengths[_SETS]} sets of coil maps, or an image for each, and one set is needed. Make the "
            "maps with `bart ecalib -m1`, or keep the first set with `bart slice 4 0 MAPS FIRST`"
        )
    sides = [side for side in lengths[:_COILS] if side > 1]
    if len(sides) != 2:
        raise InputError(
            f"{name} has the lengths {list(lengths[:_COILS])} on BART's three axes of space, and a slice has two. If "
            f"the third counts slices, give {option('axes', 'hwnc' if lengths[_COILS] > 1 else 'hwn')}. Turn 3-D "
            "k-space into slices with `bart fft -i -u 1` and then `bart transpose 0 13`"
        )
    return math.prod(lengths[_SETS:]), lengths[_COILS], sides[0], sides[1]


def cfl_planes(array: np.ndarray, name: str) -> np.ndarray:
    """An array in BART's order, as (slices, coils, height, width)."""
    slices, coils, height, width = planes_shape(array.shape, name)
    return array.reshape(height, width, coils, slices, order="F").transpose(3, 2, 0, 1)
