"""Some entries of a vector, and so some rows of a basis."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.operators.masks import mask_rows
from gcs_ray.operators.matrices import OnDomain, for_each_vector

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Rows(OnDomain):
    """(A x)_i = scale_i x[rows_i], for `rows` and `scale` of shape (m,) or (B, m). A zero scale pads a trial's rows."""

    axes_of_one: ClassVar[Mapping[str, int]] = {"rows": 1, "scale": 1}

    rows: Tensor
    scale: Tensor

    @property
    def m(self) -> int:
        return self.rows.shape[-1]

    def forward(self, x: Tensor) -> Tensor:
        return x.gather(-1, for_each_vector(self.rows, x)) * for_each_vector(self.scale, x)

    def forward_shared(self, x: Tensor) -> Tensor:
        rows, scale = torch.atleast_2d(self.rows, self.scale)
        return (x.T.contiguous()[rows] * scale[..., None]).mT

    def adjoint(self, y: Tensor) -> Tensor:
        scaled = y * for_each_vector(self.scale, y)
        return scaled.new_zeros(*y.shape[:-1], self.domain.n).scatter_add(-1, for_each_vector(self.rows, y), scaled)

    def density(self) -> Tensor:
        """The diagonal of A* A, which has no other entries: (n,) or (B, n)."""
        return self.scale.new_zeros(*self.rows.shape[:-1], self.domain.n).scatter_add(-1, self.rows, self.scale**2)


def rows_of(basis: Basis, rows: Tensor, scale: Tensor | float) -> Operator:
    """`rows` (m,) or (B, m) of a basis, times `scale`. No matrix is built."""
    scales = torch.as_tensor(scale, dtype=torch.float64, device=rows.device).expand_as(rows).contiguous()
    return Rows(Domain(basis.domain.shape, basis.is_complex or basis.domain.is_complex), rows, scales) @ basis


def subsampled(
    basis: str | Tensor | Basis,
    signal_shape: Sequence[int],
    rows: Tensor | np.ndarray,
    scale: float | None = None,
    *,
    centred: bool | None = None,
) -> Operator:
    """Rows of an orthonormal basis.

    Args:
        basis: A name such as "dct" or "dft-2d", or a unitary matrix (n, n).
        signal_shape: The shape of one signal.
        rows: Indices (m,) or (B, m), or a boolean mask.
        scale: A factor on every row; by default sqrt(n / m).
        centred: Whether frequency zero is in the middle of `rows`, as after fftshift, and not at index 0.

    Raises:
        InputError: If the basis or the rows do not fit the signals, or a mask looks centred and that is not said.

    >>> subsampled("dct", (8, 8), np.arange(10)).shape
    (10, 64)
    """
    transform = as_basis(basis, tuple(signal_shape))
    rows, name = torch.as_tensor(rows), basis if isinstance(basis, str) else None
    if rows.dtype == torch.bool:
        rows = torch.as_tensor(mask_rows(rows.cpu().numpy(), tuple(signal_shape), name, centred), device=rows.device)
    elif centred:
        listed = mask_rows(rows.flatten().cpu().numpy(), tuple(signal_shape), name, centred)
        rows = torch.as_tensor(listed, device=rows.device).reshape(rows.shape)
    if rows.is_floating_point() or rows.ndim not in (1, 2) or not rows.numel():
        raise InputError("rows must be a boolean mask or whole numbers of shape (m,) or (B, m), and select something")
    rows = rows.long()
    if rows.min() < 0 or rows.max() >= transform.n:
        raise InputError(f"rows must lie between 0 and {transform.n - 1}, but span {rows.min()} to {rows.max()}")
    return rows_of(transform, rows, math.sqrt(transform.n / rows.shape[-1]) if scale is None else scale)
