"""The contract of a linear operator A, for a batch of trials, and the product of two."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gcs_ray.core.batches import Batched
from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor


class Domain(NamedTuple):
    """The signals that an operator acts on."""

    shape: tuple[int, ...]
    is_complex: bool = False

    @property
    def n(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        """That of signals in double precision. Operators also take single precision, and keep it."""
        return torch.complex128 if self.is_complex else torch.float64


class Operator(Batched, ABC):
    """A linear map from flat signals of n entries to m measurements.

    `forward` takes (B, n), or (B, T, n) for T vectors a trial. An operator is shared by all trials, and then `batch`
    is None; or it holds one A for each, in the tensors that `axes_of_one` names. `outer @ inner` is their product.
    """

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @property
    @abstractmethod
    def m(self) -> int: ...

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor: ...

    @property
    def shape(self) -> tuple[int, int]:
        """(m, n)."""
        return self.m, self.domain.n

    @property
    def is_complex(self) -> bool:
        """Whether real signals have complex measurements."""
        return False

    @property
    def is_stored(self) -> bool:
        """Whether `transposed` needs no more memory than the operator has already."""
        return False

    def adjoint(self, y: Tensor) -> Tensor:
        """A* y, with n entries in place of m. By default it is found by differentiating `forward`."""
        dtype = y.dtype.to_complex() if self.domain.is_complex else y.dtype.to_real()
        x = torch.zeros(*y.shape[:-1], self.domain.n, dtype=dtype, device=y.device, requires_grad=True)
        with torch.enable_grad():
            image = self.forward(x)

        def gradient(weights: Tensor) -> Tensor:
            weights = weights.to(image.dtype) if image.is_complex() else weights.real
            return torch.autograd.grad(image, x, weights, retain_graph=True)[0]

        if self.domain.is_complex or not (y.is_complex() or image.is_complex()):
            return gradient(y)
        # At real signals a gradient is the real part of A* y, and the imaginary part is the real part of A* (-i y).
        return torch.complex(gradient(y), gradient(-1j * y))

    def gram(self) -> Callable[[Tensor], Tensor]:
        """The function x -> A* A x on signals (B, n); for real signals, its real part. It need not have gradients."""
        if self.domain.is_complex:
            return lambda x: self.adjoint(self.forward(x))
        return lambda x: self.adjoint(self.forward(x)).real

    def squared_norm_bound(self) -> Tensor | None:
        """A close upper bound on |A|^2, of shape (B,) or (1,), if one is known without iterating."""
        return None

    def measure(self, x: Tensor) -> Tensor:
        """`forward` for (B, n) without gradients, such that on a CPU no row's rounding depends on the others."""
        return self.forward(x)

    def forward_shared(self, x: Tensor) -> Tensor:
        """Every trial's image of the same vectors (T, n): (B, T, m), or (1, T, m) if they share the operator."""
        return self.forward(x.expand(self.batch or 1, -1, -1))

    def transposed(self) -> Tensor:
        """The matrices of an operator that is on the CPU, as (B, n, m) or (1, n, m)."""
        return self.forward_shared(torch.eye(self.domain.n, dtype=torch.float64, device="cpu"))

    def factors(self) -> tuple[Operator | None, Operator | None]:
        """The operator as `own @ shared`, where all trials have the second in common. None is the identity."""
        return (None, self) if self.batch is None else (self, None)

    def __matmul__(self, inner: Operator) -> Operator:
        if inner.m != self.domain.n:
            raise InputError(f"an operator on {self.domain.n} entries cannot follow one that gives {inner.m}")
        if self.batch and inner.batch and self.batch != inner.batch:
            raise InputError(f"an operator for {self.batch} trials cannot follow one for {inner.batch}")
        return Product(self, inner)


@dataclass(frozen=True, eq=False)
class Product(Operator):
    """A x = outer(inner(x))."""

    outer: Operator
    inner: Operator

    @property
    def domain(self) -> Domain:
        return self.inner.domain

    @property
    def m(self) -> int:
        return self.outer.m

    @property
    def is_complex(self) -> bool:
        return self.outer.is_complex or self.inner.is_complex

    def forward(self, x: Tensor) -> Tensor:
        return self.outer.forward(self.inner.forward(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.adjoint(y))

    def measure(self, x: Tensor) -> Tensor:
        return self.outer.measure(self.inner.measure(x))

    def forward_shared(self, x: Tensor) -> Tensor:
        return super().forward_shared(x) if self.inner.batch else self.outer.forward_shared(self.inner.forward(x))

    def factors(self) -> tuple[Operator | None, Operator | None]:
        return (self.outer, self.inner) if self.outer.batch and not self.inner.batch else super().factors()


def dot_test(operator: Operator) -> float:
    """How far <A x, y> is from <x, A* y> for random x and y, over their typical size: rounding, for a true adjoint.

    The products are complex. Only where `adjoint` gives real values for complex measurements, or the signals are
    complex, are their real parts compared: for complex signals that is the whole test, since x may be i x.
    """
    keys = Keys.of(0, trials=range(operator.batch or 4)).split("dot test")
    x = keys.normal(operator.domain.n, is_complex=operator.domain.is_complex)
    image = operator.forward(x)
    y = keys.normal(operator.m, draw=1, is_complex=image.is_complex())
    back = operator.adjoint(y)
    gap = (image.conj() * y).sum(-1) - (x.conj() * back).sum(-1)
    return float((gap if back.is_complex() and not x.is_complex() else gap.real).norm() / image.norm())
