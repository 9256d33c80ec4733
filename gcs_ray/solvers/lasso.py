"""The sparsity baseline of Bora et al.: x minimises |A x - b|^2 / 2 + `alpha` |U (x - `offset`)|_1."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import PositiveInt, model_validator

from gcs_ray.core.draws import Keys
from gcs_ray.core.entry import Options
from gcs_ray.core.errors import InputError, suggest
from gcs_ray.core.inputs import Input, Reader, array_input, read_by
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import Estimate
from gcs_ray.operators.bases import BASIS_NAMES, basis_on_device, check_basis
from gcs_ray.operators.wavelets import WAVELET_NAMES, Extension, Wavelets, settled
from gcs_ray.solvers._proximal import Objective, Penalty, ProximalSolver, fista
from gcs_ray.solvers._working_sets import fista_on_working_sets, suits_working_sets

if TYPE_CHECKING:
    from torch import Tensor

_ALPHA_OF_BORA_ET_AL = 0.1


def _read_basis(reader: Reader, given: object) -> Input | str:
    if isinstance(given, str) and given in (*BASIS_NAMES, *WAVELET_NAMES):
        return given
    if isinstance(given, str) and not Path(given).suffix.strip(".0123456789"):
        examples = ("pixel", "dct", "dct-2d", "hadamard", "haar", "db4", "sym8", "coif2")
        raise InputError(f"it is neither a basis, an orthogonal wavelet nor a file. {suggest(given, examples)}")
    return array_input(reader, given)


# The type of an option that names a basis or a wavelet, or gives a matrix.
SparseBasis = Annotated[Input | str, read_by(_read_basis)]


class LassoSolver(ProximalSolver):
    # Revision 1 was scikit-learn's coordinate descent, and revision 2 ended by the duality gap.
    revision: ClassVar[int] = 3

    basis: SparseBasis = "pixel"
    offset: float = 0.0
    levels: PositiveInt | None = None
    extension: Extension | None = None

    @property
    def given_alpha(self) -> float | None:
        return self.alpha or (None if self.basis in WAVELET_NAMES else _ALPHA_OF_BORA_ET_AL)

    def _content(self, digest: Callable[[Input], str]) -> Options:
        # That default is stored as its number.
        return super()._content(digest) | ({"alpha": self.given_alpha} if self.given_alpha else {})

    @model_validator(mode="after")
    def _options_suit_basis(self) -> Self:
        if (self.levels or self.extension) and self.basis not in WAVELET_NAMES:
            raise InputError('levels and extension are for wavelets, such as basis = "db4"')
        if self.basis.startswith("dft") if isinstance(self.basis, str) else self.basis.value.dtype.kind == "c":
            raise InputError("the Lasso needs a real basis")
        return self

    def usual_tolerance(self) -> float:
        return 3e-4 if self.basis in WAVELET_NAMES else 1e-4

    def _wavelets(self, shape: tuple[int, ...]) -> Wavelets | None:
        if not (isinstance(self.basis, str) and self.basis in WAVELET_NAMES):
            return None
        return Wavelets(Domain(shape), self.basis, *settled(self.basis, shape, self.levels, self.extension))

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        super().check(info, measurement, largest_m)
        if not self._wavelets(info.shape):
            check_basis(self.basis, info.shape)

    def iterate(self, objective: Objective, keys: Keys, shown: Callable[[Tensor, Tensor], Tensor]) -> Estimate:
        method = fista_on_working_sets if suits_working_sets(objective, self.max_iterations) else fista
        return method(objective, self.max_iterations, self.accuracy, keys, shown)

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        fit = problem.as_linear("the Lasso")
        target = fit.target
        transform: Operator = self._wavelets(prior.shape) or prior.remember(basis_on_device, self.basis)
        if self.offset:
            level = torch.full((len(fit), prior.n), self.offset, dtype=prior.info.domain.dtype, device=prior.device)
            target = target - fit.operator.forward(level)
        penalty = Penalty(transform, is_orthonormal=getattr(transform, "extension", None) != "zero")
        return self.minimise(fit.operator, target, penalty, keys, self.offset)
