"""Files that hold arrays by name. A reader yields a function for each name, so that only the chosen one is read."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import h5py, scipy_io
from gcs_ray.data.checkpoint import read_tensors

Arrays = dict[str, Callable[[], Any]]


@contextmanager
def _numpy(path: Path) -> Iterator[Arrays]:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            yield (
                {"": lambda: stored} if isinstance(stored, np.ndarray) else {n: partial(stored.get, n) for n in stored}
            )
    except ValueError as error:
        if "Object arrays" in str(error):
            raise InputError(
                f"{path} holds Python objects, and reading them could run code; save one array of numbers"
            ) from None
        if "pickled" in str(error):
            raise InputError(f"{path} was not written by numpy.save or numpy.savez") from None
        raise


def _dataset(dataset: Any) -> np.ndarray:
    array = np.asarray(dataset[()])
    if array.dtype.names == ("real", "imag"):
        array = array["real"] + 1j * array["imag"]
    # MATLAB stores its axes in reverse.
    return array.T if "MATLAB_class" in dataset.attrs else array


@contextmanager
def _hdf5(path: Path) -> Iterator[Arrays]:
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        # MATLAB keeps the contents of cells under #refs#.
        datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset) and name[0] != "#"}
        yield {name: partial(_dataset, dataset) for name, dataset in datasets.items()}


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A MATLAB variable's name and reader; for a struct, those of each of its fields."""
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())
    else:
        yield name, value.toarray if hasattr(value, "toarray") else value.view


@contextmanager
def _matlab(path: Path) -> Iterator[Arrays]:
    if h5py.is_hdf5(path):  # From -v7.3.
        with _hdf5(path) as arrays:
            yield arrays
    else:
        stored = scipy_io.loadmat(str(path))
        yield {name: read for key in stored if not key.startswith("__") for name, read in _fields(key, stored[key])}


@contextmanager
def _torch(path: Path) -> Iterator[Arrays]:
    yield {name: tensor.detach for name, tensor in read_tensors(path.read_bytes(), str(path)).items()}


CONTAINERS: dict[str, Callable[[Path], AbstractContextManager[Arrays]]] = {
    **dict.fromkeys((".npy", ".npz"), _numpy),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _hdf5),
    **dict.fromkeys((".pt", ".pth", ".safetensors"), _torch),
    ".mat": _matlab,
}
