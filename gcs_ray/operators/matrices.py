"""The plainest operators: the identity, a stored matrix, a diagonal one, and block means."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gcs_ray.core.batches import cast
from gcs_ray.core.lazy import fused, torch
from gcs_ray.core.operator import Domain, Operator

if TYPE_CHECKING:
    from torch import Tensor

# Up to this many signals, reading a matrix once for each is faster than two matrix products for all.
_FEW_SIGNALS = 6


def complex_type(x: Tensor) -> torch.dtype:
    """The complex type with the precision of x. Unlike `dtype.to_complex`, torch.compile can trace it."""
    return torch.promote_types(x.dtype, torch.complex64)


def multiply(x: Tensor, matrix: Tensor) -> Tensor:
    """x @ matrix in the precision and on the device of x, whichever of the two is complex."""
    dtype = complex_type(x) if matrix.is_complex() else x.dtype
    return x.to(dtype) @ matrix.to(x.device, dtype)


def multiply_each(stack: Tensor, matrix: Tensor) -> Tensor:
    """`multiply` for a stack of matrices, without gradients. On a CPU, no item's rounding depends on the others."""
    if stack.device.type != "cpu":
        return multiply(stack, matrix)
    # NumPy calls BLAS once for each item, always with the same shapes. torch would choose its kernel by the batch.
    matrix = cast(matrix, "cpu", stack.dtype.to_real())
    return torch.from_numpy(np.matmul(stack.numpy(force=True), matrix.numpy(force=True)))


def in_double(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.complex128 if array.dtype.kind == "c" else torch.float64, device="cpu")


def for_each_vector(values: Tensor, x: Tensor) -> Tensor:
    """`values`, of shape (m,) or (B, m), with the leading axes of x."""
    return (values[:, None] if values.ndim == 2 and x.ndim == 3 else values).expand(*x.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class OnDomain(Operator):
    """An operator whose first argument is its domain."""

    signals: Domain

    @property
    def domain(self) -> Domain:
        return self.signals

    @property
    def m(self) -> int:
        return self.signals.n


@dataclass(frozen=True, eq=False)
class Identity(OnDomain):
    """A x = x."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def adjoint(self, y: Tensor) -> Tensor:
        return y

    def factors(self) -> tuple[None, None]:
        return None, None


@dataclass(frozen=True, eq=False)
class Dense(OnDomain):
    """A stored matrix, real or complex: (m, n) for all trials, or (B, m, n)."""

    axes_of_one: ClassVar[Mapping[str, int]] = {"matrix": 2}

    matrix: Tensor

    @property
    def m(self) -> int:
        return self.matrix.shape[-2]

    @property
    def is_complex(self) -> bool:
        return self.matrix.is_complex()

    @property
    def is_stored(self) -> bool:
        return True

    def _times(self, x: Tensor, matrix: Tensor) -> Tensor:
        return multiply(x[:, None], matrix)[:, 0] if x.ndim < matrix.ndim else multiply(x, matrix)

    def forward(self, x: Tensor) -> Tensor:
        return self._times(x, self.matrix.mT)

    def adjoint(self, y: Tensor) -> Tensor:
        return self._times(y, self.matrix.conj())

    def gram(self) -> Callable[[Tensor], Tensor]:
        plain = super().gram()
        if self.matrix.device.type != "cpu" or self.is_complex or self.domain.is_complex:
            return plain
        matrices = self.matrix.reshape(-1, *self.shape).contiguous().numpy(force=True)

        def apply(x: Tensor) -> Tensor:
            if len(x) > _FEW_SIGNALS * len(matrices) or x.dtype != self.matrix.dtype:
                return plain(x)
            return torch.from_numpy(fused.gram_products(matrices, x.contiguous().numpy(force=True)))

        return apply

    def measure(self, x: Tensor) -> Tensor:
        return multiply_each(x[:, None], self.matrix.mT)[:, 0]

    def forward_shared(self, x: Tensor) -> Tensor:
        return multiply_each(x[None], self.matrix.mT)

    def transposed(self) -> Tensor:
        return self.matrix.mT if self.batch else self.matrix.mT[None]


@dataclass(frozen=True, eq=False)
class Diagonal(OnDomain):
    """(A x)_i = weights_i x_i, for `weights` of shape (n,) or (B, n)."""

    axes_of_one: ClassVar[Mapping[str, int]] = {"weights": 1}

    weights: Tensor

    @property
    def is_complex(self) -> bool:
        return self.weights.is_complex()

    def forward(self, x: Tensor) -> Tensor:
        return x * for_each_vector(self.weights, x)

    def adjoint(self, y: Tensor) -> Tensor:
        return y * for_each_vector(self.weights.conj(), y)


@dataclass(frozen=True, eq=False)
class Downsample(OnDomain):
    """The mean of each `factor` x `factor` block of every channel."""

    factor: int

    @property
    def m(self) -> int:
        return self.domain.n // self.factor**2

    def forward(self, x: Tensor) -> Tensor:
        blocks = x.reshape(*x.shape[:-1], -1, self.factor, self.domain.shape[-1] // self.factor, self.factor)
        return blocks.mean((-3, -1)).flatten(-2)
