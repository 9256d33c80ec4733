"""The measurement `custom`."""

from functools import partial
from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from gcs_ray.core.array_inputs import ArrayInput
from gcs_ray.core.code_inputs import Arguments, CodeInput, keyword_arguments
from gcs_ray.core.errors import InputError
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import PriorInfo
from gcs_ray.data.arrays import as_matrix, pairs_as_complex
from gcs_ray.measurements._linear import LinearMeasurement
from gcs_ray.operators.function import Function
from gcs_ray.operators.matrices import Dense, in_double


class CustomMeasurement(LinearMeasurement):
    """Your own linear measurement b = A x + e, given as a matrix or as a torch function.

    All trials share A, and its number of rows takes the place of the spec's `m`. A is not rescaled. A function is
    checked by a dot test before any work, which compares ⟨A x, y⟩ with ⟨x, A* y⟩ for random x and y. Tensors that the
    function holds, such as a blur kernel, are copied once to the device of the signals, so it needs no code for GPUs.
    """

    takes_args: ClassVar[str] = "forward"

    matrix: ArrayInput | None = None
    """A [file](data-files.md) or array of shape (m, n), which multiplies the flattened signal. Complex entries may be
    stored as a first or last axis of 2. Give either this or `forward`."""
    forward: CodeInput | None = None
    """A linear torch function, as `"file.py:name"` or the function itself. It takes signals `(B, *shape)` and `args`,
    and returns measurements `(B, ...)` in the precision of its input. Give either this or `matrix`."""
    adjoint: CodeInput | None = None
    """The adjoint of `forward`, named in the same way and given the same `args`. If it is left out, the adjoint is
    found by differentiating `forward`."""
    args: Arguments | None = None
    """Keyword arguments for `forward` and `adjoint`. If it is left out, they get none."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.matrix is None) == (self.forward is None) or (self.matrix and (self.adjoint or self.args)):
            raise InputError("give either matrix, or forward with its adjoint and args")
        return self

    def fixed_m(self, info: PriorInfo) -> int | None:
        return len(self._matrix(info)) if self.matrix else super().fixed_m(info)

    def _matrix(self, info: PriorInfo) -> np.ndarray:
        assert self.matrix
        matrix = as_matrix(self.matrix.value, info.n)
        matrix = pairs_as_complex(matrix, 0) if matrix.ndim == 3 and len(matrix) == 2 else matrix
        if matrix.shape[1:] != (info.n,):
            raise InputError(f"matrix must have shape (m, {info.n}), not {matrix.shape}")
        return matrix

    def operator(self, info: PriorInfo) -> Operator:
        if self.matrix:
            return Dense(info.domain, in_double(self._matrix(info)))
        arguments = keyword_arguments(self.args)
        forward, adjoint = (
            partial(code.value.load(), **arguments) if code else None for code in (self.forward, self.adjoint)
        )
        assert forward
        return Function(forward, info.shape, adjoint, is_complex=info.is_complex)
