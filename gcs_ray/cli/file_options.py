"""The signals and bases that a command's arguments name."""

from pathlib import Path

import numpy as np

from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.pictures import has_channels_last
from gcs_ray.data.arrays import read_array, split_key
from gcs_ray.data.header import MNIST_DIGESTS, array_digest
from gcs_ray.data.mnist import TEST_FILE, TRAINING_FILE, download_mnist, mnist_file_in
from gcs_ray.data.signals import fit_shape, read_signals
from gcs_ray.operators.bases import BASIS_NAMES
from gcs_ray.operators.coils import image_sides
from gcs_ray.signals.phantom import training_phantoms


def training_signals(
    data: str | None, key: str | None, shape: tuple[int, ...], count: int | None = None
) -> tuple[np.ndarray, bool]:
    """The first `count` signals that --data names, with any channels first; and whether they are MNIST's."""
    if data == "phantom" and not Path(data).exists():
        return training_phantoms(image_sides(shape or (64, 64)), count or 20_000), False
    file, named = split_key(data or "")
    path, key = Path(file) if data else download_mnist(), key or named
    if path.is_dir():
        path = mnist_file_in(path, TRAINING_FILE) or mnist_file_in(path, TEST_FILE) or path
    signals = read_signals(path, key)
    own = signals.shape[1:]
    # The 2-D bases and the pictures take the last two axes for height and width.
    if has_channels_last(own):
        own = (own[-1], *own[:-1])
    signals = fit_shape(signals, shape or own, str(path))
    if len(signals) < 2:
        raise InputError(f"{path} holds one signal, of shape {list(signals.shape[1:])}; training needs many")
    return signals[:count], array_digest(signals.astype(np.float32, copy=False)) in MNIST_DIGESTS


def basis_matrix(basis: str) -> np.ndarray | None:
    """The matrix in the file that `basis` names, or None if it is the name of one of ours."""
    if basis in BASIS_NAMES or not (Path(basis).suffix or Path(basis).is_file()):
        require_choice("--basis", basis, BASIS_NAMES)
        return None
    file, key = split_key(basis)
    matrix = read_array(Path(file), key)
    return matrix.astype(np.complex64 if np.iscomplexobj(matrix) else np.float32)
