"""Coherence (Berk et al., Definition I.4): how closely a set's unit vectors align with one row of a basis."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.diagnostics.arguments import as_finite, require_count
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.priors.networks.decoder import Decoder, prepare
from gcs_ray.priors.networks.mlp import MLP

# Singular values below this share of the largest are rounding in float32 weights, not directions.
RANK_TOLERANCE = 1e-6


def batch_size(n: int) -> int:
    """How many signals of n entries to generate or transform at once."""
    return max(1, min(256, 2**21 // n))


def range_basis(matrix: Tensor, tolerance: float = RANK_TOLERANCE) -> Tensor:
    """Orthonormal columns spanning a real matrix's range. Plain QR would invent directions past its rank."""
    matrix = matrix.double()
    # Cholesky is ten times as fast as an SVD, and as good when the matrix is far from losing rank.
    factor, failed = torch.linalg.cholesky_ex(matrix.T @ matrix, upper=True)
    if not failed:
        columns: Tensor = torch.linalg.solve_triangular(factor, matrix, upper=True, left=False)
        probe = columns.new_ones(columns.shape[1]).cumsum(0).sin()
        if (columns.T @ (columns @ probe) - probe).abs().max() < 1e-9 and (
            factor.diagonal().min() > 1e-4 * factor.diagonal().max()
        ):
            return columns
    left, values, _ = torch.linalg.svd(matrix, full_matrices=False)
    return left[:, values > tolerance * values[0]]


def row_coherences(columns: Tensor, basis: Basis) -> Tensor:
    """For each row U_i, the largest |<U_i, x>| over unit x in the real span of the orthonormal `columns`.

    For a complex row that is the top singular value of [Re; Im] of U_i Q; the row's norm would overestimate
    it.
    """
    energy = torch.zeros(basis.n, dtype=columns.real.dtype, device=columns.device)
    if not columns.numel():
        return energy
    # The 2 x 2 Gram matrix of [Re; Im] has eigenvalues (sum |r|^2 +- |sum r^2|) / 2, for real rows too.
    squares = energy
    for part in columns.T.split(batch_size(basis.n)):
        rows = basis.forward(part.contiguous()).square()
        energy, squares = energy + rows.abs().sum(0), squares + rows.sum(0)
    return ((energy + squares.abs()) / 2).sqrt()


def coherence_floor(dimension: int, n: int, is_complex: bool = False) -> float:
    """The least coherence of a real subspace (Proposition III.1). Complex rows split it in Re and Im."""
    return math.sqrt(dimension / (2 * n if is_complex else n))


def measurement_norm(
    signals: Tensor | np.ndarray, basis: str | Tensor | Basis = "dct", shape: Sequence[int] | None = None
) -> Tensor:
    """|x|_U = max_i |<U_i, x>| (Definition I.3) of flat signals (..., n). A 2-D basis needs their `shape`."""
    flat = torch.atleast_1d(as_finite("signals", signals))
    transform = as_basis(basis, tuple(shape or flat.shape[-1:]))
    if transform.n != flat.shape[-1]:
        raise InputError(f"signals must have shape (..., {transform.n}), not {tuple(flat.shape)}")
    return transform.forward(flat).abs().amax(-1)


def layer_coherence(weight: Tensor, basis: Basis) -> float:
    """The coherence of the range of `weight` (equation 2)."""
    return float(row_coherences(range_basis(weight), basis).max())


def coherence(decoder: nn.Module | Decoder, basis: str | Tensor | Basis = "dct") -> float:
    """The upper bound of Berk et al.: the coherence of the range of the last layer.

    It bounds the network's coherence when the end is linear. For a ReLU or sigmoid end it describes the layer
    before that end, as in the paper's Figure 1, and bounds nothing.
    """
    decoder = prepare(decoder)
    if not isinstance(decoder.module, MLP):
        raise InputError("the upper bound needs a fully connected decoder; `gcs-ray inspect` estimates any decoder's")
    return layer_coherence(decoder.module.weights[-1], as_basis(basis, decoder.shape))


@torch.no_grad()
def _largest_on_differences(decoder: Decoder, sizes: Callable[[Tensor], Tensor], pairs: int, seed: int) -> np.ndarray:
    """The largest of each of the `sizes` of normalised differences of generated signals."""
    require_count("pairs", pairs)
    require_count("seed", seed, least=0)
    latents = Keys.of(seed, device=decoder.device).split("local coherences").normal(pairs + 1, decoder.k)[0]
    step = batch_size(decoder.n)
    differences = (decoder(latents[start : start + step + 1]).diff(dim=0) for start in range(0, pairs, step))
    largest = (sizes(nn.functional.normalize(some, eps=1e-30)).amax(0) for some in differences)
    return reduce(torch.maximum, largest).double().cpu().numpy()


def local_coherences(
    decoder: nn.Module | Decoder, basis: str | Tensor | Basis = "dct", *, pairs: int = 2000, seed: int = 0
) -> np.ndarray:
    """For each row, the largest |<U_j, d>| seen over normalised differences d of generated signals."""
    decoder = prepare(decoder)
    transform = as_basis(basis, decoder.shape)
    return _largest_on_differences(decoder, lambda differences: transform.forward(differences).abs(), pairs, seed)


def line_coherences(decoder: nn.Module | Decoder, *, pairs: int = 2000, seed: int = 0) -> np.ndarray:
    """For each column of an image's 2-D DFT, the largest norm that a normalised difference was seen to have on it.

    Frequency zero is at index 0. `pairs` differences of generated signals are tried.
    """
    decoder = prepare(decoder)

    def norms(differences: Tensor) -> Tensor:
        lines = torch.fft.fft(differences.unflatten(1, (-1, decoder.shape[-1])), norm="ortho")
        return torch.linalg.vector_norm(lines, dim=1)

    return _largest_on_differences(decoder, norms, pairs, seed)
