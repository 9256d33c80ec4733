"""One array of numbers, from a file as it is stored, or from Python."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from gcs_ray.core.errors import InputError, suggest
from gcs_ray.core.lazy import nibabel
from gcs_ray.data.bart import CFL_SUFFIXES, read_cfl
from gcs_ray.data.containers import CONTAINERS
from gcs_ray.data.idx import read_idx
from gcs_ray.data.images import is_image, read_image
from gcs_ray.data.text import TEXT_SUFFIXES, read_text


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def split_key(text: str) -> tuple[str, str | None]:
    """Split `scan.mat:kspace` into the file and the name of an array in it, which is None if there is none."""
    match = re.fullmatch(f"(.*(?:{'|'.join(map(re.escape, CONTAINERS))})):(.+)", text, re.IGNORECASE | re.DOTALL)
    return (match[1], match[2]) if match else (text, None)


def _choose(names: list[str], key: str | None, path: Path) -> str:
    if key is None and len(names) != 1:
        example = f"; choose one, as in {path.name}:{names[0]}" if names else ""
        raise InputError(f"{path} holds {len(names)} arrays ({', '.join(names[:20])}){example}")
    # The levels of a nested name may be separated by dots, as in Python and MATLAB, or by slashes, as in HDF5.
    found = [name for name in names if key is None or name.replace("/", ".") == key.strip("/").replace("/", ".")]
    if not found:
        raise InputError(f"{path} has no array under key {key!r}. {suggest(key, names)}")
    return key if key in names else found[0]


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
    if suffix in CFL_SUFFIXES:
        return read_cfl(path)
    if suffix in TEXT_SUFFIXES:
        return read_text(path)
    if suffix in ("", ".gz") or "idx" in path.name.lower() or "ubyte" in suffix:
        return read_idx(path)
    kinds = " ".join([*CONTAINERS, *TEXT_SUFFIXES])
    raise InputError(f"{path} must be an image, or a file of one of these kinds: {kinds} .nii IDX")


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
    except Exception as error:  # Each format's library raises errors of its own.
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    return _checked(value, str(path))


def pairs_as_complex(array: np.ndarray, axis: int) -> np.ndarray:
    """Real and imaginary parts along an axis of 2."""
    values: np.ndarray = array.take(0, axis) + 1j * array.take(1, axis)
    return values


def as_matrix(array: np.ndarray, n: int) -> np.ndarray:
    """A matrix of n columns, whose complex entries may have been saved as a last axis of 2."""
    return pairs_as_complex(array, -1) if array.shape[-2:] == (n, 2) and n != 2 and array.ndim > 2 else array
