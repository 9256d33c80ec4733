"""The options that take an array or a data set: a file, or an array that Python holds."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from gcs_ray.core.inputs import Input, Reader, read_by, text_of
from gcs_ray.data.arrays import as_array, read_array, split_key
from gcs_ray.data.mnist import TRAINING_FILE, mnist_file_in
from gcs_ray.data.signals import as_signals, read_signals
from gcs_ray.shipped import MNIST_TEST_IMAGES

MNIST_TEST = "mnist-test"


def _of_array(reference: str, path: Path | None, array: np.ndarray) -> Input:
    """The digest is of the values, so the same array is the same input however it was saved or given."""
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.ravel().data)
    return Input(reference, path, digest.hexdigest()[:20], array)


def _array_or_file(
    reader: Reader, given: object, read: Callable[[Path, str | None], Any], convert: Callable[[Any], np.ndarray]
) -> Input:
    """An array, which goes through `convert`; or a file, through `read`. file.npz:name picks one array of several."""
    if hasattr(given, "__array__"):
        array = convert(given)
        return _of_array(f"<array of shape {list(array.shape)}>", None, array)
    file, key = split_key(text_of(given, ", or an array"))
    path = reader.path(file)
    return _of_array(f"{path}:{key}" if key else str(path), path, read(path, key))


def array_input(reader: Reader, given: object) -> Input:
    return _array_or_file(reader, given, read_array, as_array)


def _signals_input(reader: Reader, given: object) -> Input:
    if isinstance(given, str) and given == MNIST_TEST:
        return _of_array(given, None, read_signals(MNIST_TEST_IMAGES))
    return _array_or_file(reader, given, read_signals, as_signals)


def _training_input(reader: Reader, given: object) -> Input:
    """Signals to fit a prior to. An MNIST folder gives its training images, if it has them."""
    if isinstance(given, str) and given != MNIST_TEST:
        path = reader.path(split_key(given)[0])
        if path.is_dir() and (training_file := mnist_file_in(path, TRAINING_FILE)):
            given = str(training_file)
    found: Input = reader.once(_signals_input, given)
    return found


ArrayInput = Annotated[Input, read_by(array_input)]
SignalsInput = Annotated[Input, read_by(_signals_input)]
TrainingInput = Annotated[Input, read_by(_training_input)]
