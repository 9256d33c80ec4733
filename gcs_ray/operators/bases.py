"""Orthonormal bases U, applied by fast transforms to the last axis of a batch of flat signals.

`forward(x)` is U x and `adjoint(y)` is U* y. A name ending in `-2d` transforms the last two axes of the signal's
shape, channel by channel; any other transforms the flattened signal.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from gcs_ray.core.errors import InputError, option, require_choice, suggest
from gcs_ray.core.inputs import Input, Reader, array_input, read_by
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Domain
from gcs_ray.core.prior import Prior
from gcs_ray.operators.matrices import OnDomain, complex_type, in_double, multiply, multiply_each

if TYPE_CHECKING:
    from torch import Tensor

_FAMILIES = ("dct", "dct3", "dft", "hadamard")
BASIS_NAMES = (*_FAMILIES, *(f"{family}-2d" for family in _FAMILIES), "pixel")
# Up to this side, two matrix products transform an image faster than FFTs do. Their rounding depends on the batch, so
# they are kept to single precision, in which no measurement is taken.
_LONGEST_PRODUCT = 128
Transform = Callable[["Tensor"], "Tensor"]


@lru_cache(maxsize=32)
def _dct_tables(n: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Makhoul's reordering, its inverse, and the phases that turn a real FFT of length n into a DCT."""
    order = torch.cat([torch.arange(0, n, 2, device=device), torch.arange(1, n, 2, device=device).flip(0)])
    angle = torch.arange(n // 2 + 1, dtype=torch.float64, device=device) * (-math.pi / (2 * n))
    size = torch.full_like(angle, math.sqrt(2 / n))
    size[0] = math.sqrt(1 / n)
    return order, order.argsort(), torch.polar(size, angle).to(dtype)


def _dct(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.complex(_dct(x.real), _dct(x.imag))
    n = x.shape[-1]
    order, _, phases = _dct_tables(n, complex_type(x), x.device)
    half = torch.fft.rfft(x.gather(-1, order.expand(x.shape))) * phases
    return torch.cat([half.real, -half.imag[..., 1 : (n + 1) // 2].flip(-1)], -1)


def _inverse_dct(y: Tensor) -> Tensor:
    if y.is_complex():
        return torch.complex(_inverse_dct(y.real), _inverse_dct(y.imag))
    n = y.shape[-1]
    _, inverse, phases = _dct_tables(n, complex_type(y), y.device)
    mirrored = torch.nn.functional.pad(y[..., (n + 1) // 2 :].flip(-1), (1, 0))
    half = torch.complex(y[..., : n // 2 + 1], -mirrored) * phases.reciprocal()
    return torch.fft.irfft(half, n).gather(-1, inverse.expand(y.shape))


def _hadamard(x: Tensor) -> Tensor:
    """Sylvester's ordering, which is its own inverse."""
    n = x.shape[-1]
    for _ in range(n.bit_length() - 1):
        even, odd = x[..., 0::2], x[..., 1::2]
        x = torch.cat([even + odd, even - odd], -1)
    return x / math.sqrt(n)


def _dft(x: Tensor) -> Tensor:
    return torch.fft.fft(x, norm="ortho")


def _inverse_dft(y: Tensor) -> Tensor:
    return torch.fft.ifft(y, norm="ortho")


def _same(x: Tensor) -> Tensor:
    return x


_TRANSFORMS: dict[str, tuple[Transform, Transform]] = {
    "dct": (_dct, _inverse_dct),
    "dct3": (_inverse_dct, _dct),
    "dft": (_dft, _inverse_dft),
    "hadamard": (_hadamard, _hadamard),
    "pixel": (_same, _same),
}


@lru_cache(maxsize=32)
def _matrix_of(transform: Transform, length: int, device: torch.device) -> Tensor:
    return transform(torch.eye(length, dtype=torch.float64, device=device)).float()


@dataclass(frozen=True, eq=False)
class Basis(OnDomain):
    """An n x n unitary matrix, known by its action."""

    @property
    def n(self) -> int:
        return self.domain.n

    def rows(self, index: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The rows U[index], as a dense matrix, by default in double precision."""
        picks = torch.zeros(*index.shape, self.n, dtype=dtype or torch.float64, device=index.device)
        return self.adjoint(picks.scatter_(-1, index[..., None], 1.0)).conj().resolve_conj()


@dataclass(frozen=True, eq=False)
class NamedBasis(Basis):
    name: str

    @property
    def is_complex(self) -> bool:
        return self.name.startswith("dft")

    def _transform(self, x: Tensor, direction: int) -> Tensor:
        transform = _TRANSFORMS[self.name.removesuffix("-2d")][direction]
        if not self.name.endswith("-2d"):
            return transform(x)
        images = x.reshape(-1, *self.domain.shape[-2:])
        if x.dtype == torch.float32 and not self.is_complex and max(images.shape[1:]) <= _LONGEST_PRODUCT:
            down, across = (_matrix_of(transform, side, x.device) for side in images.shape[1:])
            return (down.T @ images @ across).reshape(x.shape)
        along_rows = transform(images)
        return transform(along_rows.mT.contiguous()).mT.reshape(x.shape)

    def forward(self, x: Tensor) -> Tensor:
        return self._transform(x, 0)

    def adjoint(self, y: Tensor) -> Tensor:
        return self._transform(y, 1)


@dataclass(frozen=True, eq=False)
class MatrixBasis(Basis):
    matrix: Tensor

    @property
    def is_complex(self) -> bool:
        return self.matrix.is_complex()

    def forward(self, x: Tensor) -> Tensor:
        return multiply(x, self.matrix.T)

    def adjoint(self, y: Tensor) -> Tensor:
        return multiply(y, self.matrix.conj())

    def measure(self, x: Tensor) -> Tensor:
        return multiply_each(x[:, None], self.matrix.T)[:, 0]


def _check_name(name: str, shape: tuple[int, ...]) -> None:
    require_choice("basis", name, BASIS_NAMES)
    planar = name.endswith("-2d")
    if planar and len(shape) < 2:
        raise InputError(
            f"{option('basis', name)} needs images, but the signals have shape {shape}; "
            f"give the network a {option('shape')}"
        )
    lengths = shape[-2:] if planar else (math.prod(shape),)
    if name.startswith("hadamard") and any(length & (length - 1) for length in lengths):
        raise InputError(
            f"{option('basis', name)} needs lengths that are powers of two, but the signals have shape {shape}"
        )


def _check_matrix(matrix: np.ndarray, n: int) -> None:
    if matrix.shape != (n, n):
        raise InputError(f"a basis for signals of {n} entries must be {n} x {n}, not {matrix.shape}")
    probe = np.random.default_rng(0).standard_normal((n, 4))
    error = float(np.linalg.norm((probe.T @ matrix.T).conj() @ matrix - probe.T) / np.linalg.norm(probe))
    if not error < 1e-4:
        raise InputError(f"the basis must have orthonormal rows, but U*U differs from I by {error:.2g}")


@lru_cache(maxsize=32)
def _named_basis(name: str, domain: Domain) -> Basis:
    _check_name(name, domain.shape)
    return NamedBasis(domain, name)


def as_basis(basis: str | Tensor | Basis, shape: tuple[int, ...], is_complex: bool = False) -> Basis:
    """The basis for real or complex signals of this shape, from its name or its unitary matrix."""
    if isinstance(basis, Basis):
        return basis
    domain = Domain(tuple(shape), is_complex)
    if isinstance(basis, str):
        return _named_basis(basis, domain)
    matrix = torch.as_tensor(basis)
    _check_matrix(matrix.numpy(force=True), domain.n)
    return MatrixBasis(domain, matrix)


def _read_basis(reader: Reader, given: object) -> Input | str:
    if isinstance(given, str) and given in BASIS_NAMES:
        return given
    if isinstance(given, str) and not Path(given).suffix:
        raise InputError(f"it is neither a basis nor a file. {suggest(given, BASIS_NAMES)}")
    return array_input(reader, given)


# The type of an option that names a basis, or gives its matrix.
BasisInput = Annotated[Input | str, read_by(_read_basis)]


def check_basis(basis: Input | str, shape: tuple[int, ...]) -> None:
    """Refuse a spec's basis that does not fit, without loading torch."""
    if isinstance(basis, Input):
        _check_matrix(basis.value, math.prod(shape))
    else:
        _check_name(basis, shape)


@lru_cache(maxsize=8)
def basis_for(basis: Input | str, domain: Domain) -> Basis:
    """A spec's basis, on the CPU."""
    return as_basis(basis if isinstance(basis, str) else in_double(basis.value), *domain)


def basis_on_device(prior: Prior, basis: Input | str) -> Basis:
    """For `Prior.remember`, so that a matrix is uploaded once."""
    return basis_for(basis, prior.info.domain).to(prior.device, torch.float64)
