"""One array of numbers, from a file as it is stored, or from Python."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gcs_ray.core.errors import InputError, suggest
from gcs_ray.core.lazy import nibabel
from gcs_ray.data.containers import CONTAINERS
from gcs_ray.data.idx import read_idx
from gcs_ray.data.images import is_image, read_image

_TEXT = (".csv", ".tsv", ".txt")


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def split_key(text: str) -> tuple[str, str | None]:
    """ "scan.mat:kspace" is the array of that name in that file."""
    match = re.fullmatch(f"(.*(?:{'|'.join(map(re.escape, CONTAINERS))})):(.+)", text, re.IGNORECASE | re.DOTALL)
    return (match[1], match[2]) if match else (text, None)


def _choose(names: list[str], key: str | None, path: Path) -> str:
    if key is None and len(names) != 1:
        example = f"; choose one, as in {path.name}:{names[0]}" if names else ""
        raise InputError(f"{path} holds {len(names)} arrays ({', '.join(names[:20])}){example}")
    # A dot or a slash may part the levels of a name, as Python, MATLAB and HDF5 each would have it.
    found = [name for name in names if key is None or name.replace("/", ".") == key.strip("/").replace("/", ".")]
    if not found:
        raise InputError(f"{path} has no array under key {key!r}. {suggest(key, names)}")
    return key if key in names else found[0]


def _read_text(path: Path) -> np.ndarray:
    try:
        # A comment has a space after its mark. A spreadsheet's #DIV/0! is none.
        lines = [re.sub("#( .*|$)", "", line) for line in path.read_text("utf-8-sig").splitlines()]
        lines = [line for line in lines if line.strip(" \t,;")]
        if all(line.endswith((",", ";")) for line in lines):
            lines = [line[:-1] for line in lines]
        delimiter = next((mark for mark in ";\t," if mark in "".join(lines[-1:])), None)
        with warnings.catch_warnings(action="ignore"):
            array = np.loadtxt(lines, delimiter=delimiter, quotechar='"', comments=None, ndmin=1)
    except ValueError as error:
        raise InputError(
            f"{path} must be UTF-8 text of numbers alone, with decimal points and no header or row names: {error}"
        ) from None
    if array.ndim == 2 and array.shape[1] > 2 and (array[0] == np.arange(array.shape[1])).all():
        raise InputError(f"{path} starts with 0, 1, 2..., which looks like a header; save it with header=False")
    if array.ndim == 2 and len(array) > 2 and (array[:, 0] == np.arange(len(array))).all():
        raise InputError(
            f"{path} has 0, 1, 2... as its first column, which looks like row names; save with index=False"
        )
    is_whole = not re.search("[.eEnN]", "".join(lines))
    return array.astype(np.int64) if is_whole else array


def _read(path: Path, key: str | None) -> Any:
    suffix = path.suffix.lower()
    if suffix in CONTAINERS and not (key and suffix == ".npy"):
        with CONTAINERS[suffix](path) as arrays:
            return arrays[_choose(list(arrays), key, path)]()
    if key is not None:
        raise InputError(f"key {key!r} chooses one of several arrays, as an .npz file holds, but {path} holds one")
    if is_image(path):
        return read_image(path)
    if is_nifti(path):
        return np.asarray(nibabel.load(path, mmap=False).dataobj)
    if suffix in _TEXT:
        return _read_text(path)
    if suffix in ("", ".gz") or "idx" in path.name.lower() or "ubyte" in suffix:
        return read_idx(path)
    raise InputError(
        f"{path} must be an image, or a file of one of these kinds: {' '.join([*CONTAINERS, *_TEXT])} .nii IDX"
    )


def _checked(value: Any, name: str) -> np.ndarray:
    if hasattr(value, "detach"):  # A tensor, perhaps on a GPU, or in a short format that NumPy lacks.
        value = (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        kind = "text" if array.dtype.kind in "SU" else f"values of type {array.dtype}"
        raise InputError(f"{name} holds {kind}, not numbers")
    if not array.size:
        raise InputError(f"{name} is empty: its array has shape {list(array.shape)}")
    if array.dtype.kind in "fc" and (bad := ~np.isfinite(array)).any():
        first = [int(index) for index in np.unravel_index(bad.argmax(), bad.shape)]
        raise InputError(f"{name} holds NaN or infinite values: {bad.sum():,} of them, the first at {first}")
    # torch takes only the machine's own byte order, and hashes should not depend on the memory layout.
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def as_array(value: Any) -> np.ndarray:
    """The finite numbers in an array or tensor, as a copy that later changes to it do not reach."""
    return _checked(value, "the array").copy()


def read_array(path: Path, key: str | None = None) -> np.ndarray:
    """The finite numbers in a file. `key` names one array of several."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file" if path.is_dir() else f"{path} does not exist")
    try:
        value = _read(path, key)
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    except Exception as error:  # Each library has its own kinds.
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    return _checked(value, str(path))


def pairs_as_complex(array: np.ndarray, axis: int) -> np.ndarray:
    """Real and imaginary parts along an axis of 2."""
    values: np.ndarray = array.take(0, axis) + 1j * array.take(1, axis)
    return values


def as_matrix(array: np.ndarray, n: int) -> np.ndarray:
    """A matrix of n columns, whose complex entries may have been saved as a last axis of 2."""
    return pairs_as_complex(array, -1) if array.shape[-2:] == (n, 2) and n != 2 and array.ndim > 2 else array
