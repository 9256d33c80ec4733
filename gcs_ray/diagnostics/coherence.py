"""Coherence (Berk et al., Definition I.4): how closely a set's unit vectors align with one row of a basis."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from gcs_ray.diagnostics.arguments import as_finite, require_count
from gcs_ray.diagnostics.samples import batch_size
from gcs_ray.models.decoder import Decoder, prepare
from gcs_ray.models.mlp import MLP
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError

# Singular values below this fraction of the largest are rounding in float32 weights, not directions.
RANK_TOLERANCE = 1e-6


def range_basis(matrix: Tensor, tolerance: float = RANK_TOLERANCE) -> Tensor:
    """Orthonormal columns spanning a real matrix's range. Plain QR would invent directions past its rank."""
    matrix = matrix.double()
    # Cholesky is ten times as fast as an SVD, and as good when the matrix is far from losing rank.
    factor, failed = torch.linalg.cholesky_ex(matrix.T @ matrix, upper=True)
    if not failed:
        columns: Tensor = torch.linalg.solve_triangular(factor, matrix, upper=True, left=False)
        probe = columns.new_ones(columns.shape[1]).cumsum(0).sin()  # Any irregular vector will do.
        is_orthonormal = (columns.T @ (columns @ probe) - probe).abs().max() < 1e-9
        if is_orthonormal and factor.diagonal().min() > 1e-4 * factor.diagonal().max():
            return columns
    left, values, _ = torch.linalg.svd(matrix, full_matrices=False)
    return left[:, values > tolerance * values[0]]


def row_coherences(columns: Tensor, basis: Basis) -> Tensor:
    """For each row U_i, the largest |<U_i, x>| over unit x in the real span of the orthonormal `columns`.

    For a complex row that is the top singular value of [Re; Im] of U_i Q; the row's norm would overestimate it.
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
    """The least coherence that a real subspace can have (Berk et al., Proposition III.1).

    Args:
        dimension: The dimension of the subspace.
        n: The size of a signal.
        is_complex: Whether the basis is complex, as the DFT is. A complex row can divide a real subspace between its
            real and imaginary parts, which lowers the floor.

    Returns:
        sqrt(dimension / n) against a real basis, and sqrt(dimension / 2n) against a complex one.

    Examples:
        >>> from gcs_ray.diagnostics import coherence_floor
        >>> coherence_floor(4, 16), coherence_floor(8, 16, is_complex=True)
        (0.5, 0.5)
    """
    return math.sqrt(dimension / (2 * n if is_complex else n))


def measurement_norm(
    signals: Tensor | np.ndarray, basis: str | Tensor | Basis = "dct", shape: Sequence[int] | None = None
) -> Tensor:
    """The largest modulus among a signal's coefficients in a basis, `max|U x|` (Berk et al., Definition I.3).

    Args:
        signals: Flat signals (..., n).
        basis: The orthonormal basis U: a name such as `"dct"` or `"dft-2d"`, or a unitary matrix (n, n).
        shape: The shape of one signal, which a 2-D basis needs.

    Returns:
        A tensor (...) with a norm for each signal.

    Examples:
        Every Fourier coefficient of an impulse has the modulus 1 / sqrt(n).

        >>> import numpy as np
        >>> from gcs_ray.diagnostics import measurement_norm
        >>> round(float(measurement_norm(np.eye(16)[3], "dft")), 6)
        0.25
    """
    flat = torch.atleast_1d(as_finite("signals", signals))
    transform = as_basis(basis, tuple(shape or flat.shape[-1:]))
    if transform.n != flat.shape[-1]:
        raise InputError(f"signals must have shape (..., {transform.n}), not {tuple(flat.shape)}")
    return transform.forward(flat).abs().amax(-1)


def layer_coherence(weight: Tensor, basis: Basis) -> float:
    """The coherence of the range of a matrix (Berk et al., equation 2).

    Args:
        weight: A real matrix (n, width). It need not have full rank.
        basis: The orthonormal basis U, from `gcs_ray.operators.as_basis`.

    Returns:
        The largest modulus that a coefficient of a unit vector in the range can have, from 0 to 1.

    Examples:
        A constant column is the first row of the DCT, and is spread evenly over the pixels.

        >>> import torch
        >>> from gcs_ray import diagnostics, operators
        >>> dct, pixel = operators.as_basis("dct", (16,)), operators.as_basis("pixel", (16,))
        >>> [round(diagnostics.layer_coherence(torch.ones(16, 1), basis), 6) for basis in (dct, pixel)]
        [1.0, 0.25]
    """
    return float(row_coherences(range_basis(weight), basis).max())


def coherence(decoder: nn.Module | Decoder, basis: str | Tensor | Basis = "dct") -> float:
    """The upper bound of Berk et al. on a network's coherence: the coherence of the range of its last layer.

    Coherence is the largest inner product of a unit vector with a row of the basis. The lower it is, the fewer random
    rows are needed. This figure bounds the network's coherence if its end is linear. For a ReLU or sigmoid end it
    describes the layer before that end, as in the paper's Figure 1, and bounds nothing.

    Args:
        decoder: A fully connected network, as a torch module or the result of `gcs_ray.prepare`.
        basis: The orthonormal basis U: a name such as `"dct"` or `"dft-2d"`, or a unitary matrix (n, n).

    Returns:
        The coherence, from 0 to 1.

    Examples:
        >>> import gcs_ray
        >>> round(gcs_ray.coherence(gcs_ray.pretrained("mnist-low-coherence"), "dct3"), 2)
        0.81
    """
    decoder = prepare(decoder)
    if not isinstance(decoder.module, MLP):
        raise InputError("the upper bound needs a fully connected decoder; `gcs-ray inspect` estimates any decoder's")
    return layer_coherence(decoder.module.weights[-1], as_basis(basis, decoder.shape))


@torch.no_grad()
def _largest_on_differences(decoder: Decoder, sizes: Callable[[Tensor], Tensor], pairs: int, seed: int) -> np.ndarray:
    """Apply `sizes` to differences of generated signals, scaled to unit norm, and keep the largest of each column."""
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
    """Estimate how much a decoder's signals can vary along each row of a basis.

    The local coherence of a row is the largest modulus of its inner product with a difference of two generated signals,
    scaled to unit norm. Only some differences are tried, so the estimates err low.

    Args:
        decoder: A torch module from latents to signals, or the result of `gcs_ray.prepare`.
        basis: The orthonormal basis U: a name such as `"dct"` or `"dft-2d"`, or a unitary matrix (n, n).
        pairs: How many differences to try.
        seed: The seed of the latents.

    Returns:
        An array (n,) in the order of the basis's rows, where frequency zero is at index 0.

    Examples:
        All the signals of this decoder are constant, so only the first row of the DCT sees them.

        >>> import torch
        >>> from gcs_ray import MLP, diagnostics
        >>> diagnostics.local_coherences(MLP([torch.ones(4, 1)]), "dct").round(6).tolist()
        [1.0, 0.0, 0.0, 0.0]
    """
    decoder = prepare(decoder)
    transform = as_basis(basis, decoder.shape)
    return _largest_on_differences(decoder, lambda differences: transform.forward(differences).abs(), pairs, seed)


def line_coherences(decoder: nn.Module | Decoder, *, pairs: int = 2000, seed: int = 0) -> np.ndarray:
    """Estimate how much a decoder's images can vary on each line of k-space.

    A line is a column of the image's 2-D DFT. Its coherence is the largest norm that a difference of two generated
    images, scaled to unit norm, has on that line. Only some differences are tried, so the estimates err low.

    Args:
        decoder: A torch module from latents to images (..., height, width), or the result of `gcs_ray.prepare`.
        pairs: How many differences to try.
        seed: The seed of the latents.

    Returns:
        An array (width,), where frequency zero is at index 0.

    Examples:
        All the images of this decoder are constant, so only the line through frequency zero sees them.

        >>> import torch
        >>> from gcs_ray import MLP, diagnostics
        >>> diagnostics.line_coherences(MLP([torch.ones(16, 1)], signal_shape=(4, 4))).round(6).tolist()
        [1.0, 0.0, 0.0, 0.0]
    """
    decoder = prepare(decoder)

    def norms(differences: Tensor) -> Tensor:
        lines = torch.fft.fft(differences.unflatten(1, (-1, decoder.shape[-1])), norm="ortho")
        return torch.linalg.vector_norm(lines, dim=1)

    return _largest_on_differences(decoder, norms, pairs, seed)
