"""The solver `lasso`: FISTA, with a basis or a wavelet as the penalty's transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from gcs_ray.core.draws import Keys
from gcs_ray.core.entry import Options
from gcs_ray.core.errors import InputError
from gcs_ray.core.inputs import Input
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import Estimate
from gcs_ray.operators.bases import basis_on_device, check_basis
from gcs_ray.operators.wavelets import WAVELET_NAMES, Extension
from gcs_ray.solvers._fista import L1Problem, Penalty, ToSignals, fista
from gcs_ray.solvers._proximal import ProximalSolver
from gcs_ray.solvers._sparse_bases import SparseBasis, wavelets_for
from gcs_ray.solvers._working_sets import fista_on_working_sets, suits_working_sets

_ALPHA_OF_BORA_ET_AL = 0.1


class LassoSolver(ProximalSolver):
    """The Lasso, the sparsity baseline of Bora et al.: x minimises ‖A x - b‖² / 2 + `alpha` ‖U (x - `offset`)‖₁.

    U is a real basis or a wavelet transform. It is a baseline, so it needs no network, and it takes any linear
    measurement. It looks for a complex image only if the signals are complex.
    """

    # Revision 1 was scikit-learn's coordinate descent, and revision 2 ended by the duality gap.
    revision: ClassVar[int] = 3

    alpha: PositiveFloat | None = None
    """The weight of the penalty, which is SigPy's `lamda`, and m times scikit-learn's `alpha`. Left out, it is 0.1; but
    with a wavelet it is 0.002 times the largest modulus in each trial's `A* b`, which suits data in any units. No
    default is the best value for your data, so tune it before you compare methods.
    """
    basis: SparseBasis = "pixel"
    """U: `pixel`; `dct`, `dct3` or `hadamard` on the flattened signal, or any of those three with `-2d` on each
    channel; a file that holds an orthogonal matrix; or one of PyWavelets' wavelets `haar`, `db1` to `db20`, `sym2` to
    `sym20` and `coif1` to `coif10`.
    """
    offset: float = 0.0
    """The value from which the signal is taken to differ sparsely, such as 1 for dark digits on white."""
    levels: PositiveInt | None = None
    """The number of levels of a wavelet. Left out, it is the largest that PyWavelets advises for the image's size."""
    extension: Extension | None = None
    """How a wavelet continues the image past its edges. With `periodic`, U is an orthonormal basis; `zero` suits any
    size, and is what SigPy uses. Left out, it is `periodic` if every level can halve the image's sides, and `zero`
    otherwise.
    """

    @property
    def fixed_alpha(self) -> float | None:
        return self.alpha or (None if self.basis in WAVELET_NAMES else _ALPHA_OF_BORA_ET_AL)

    def _content(self, digest: Callable[[Input], str]) -> Options:
        # Stored ids record the default of 0.1 as if it had been given.
        return super()._content(digest) | ({"alpha": self.fixed_alpha} if self.fixed_alpha else {})

    @model_validator(mode="after")
    def _options_suit_basis(self) -> Self:
        if (self.levels or self.extension) and self.basis not in WAVELET_NAMES:
            raise InputError('levels and extension are for wavelets, such as basis = "db4"')
        if self.basis.startswith("dft") if isinstance(self.basis, str) else self.basis.value.dtype.kind == "c":
            raise InputError("the Lasso needs a real basis")
        return self

    def default_tolerance(self) -> float:
        return 3e-4 if self.basis in WAVELET_NAMES else 1e-4

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        super().check(info, measurement, largest_m)
        if not wavelets_for(self.basis, info.shape, self.levels, self.extension):
            check_basis(self.basis, info.shape)

    def iterate(self, problem: L1Problem, keys: Keys, to_signals: ToSignals) -> Estimate:
        method = fista_on_working_sets if suits_working_sets(problem, self.max_iterations) else fista
        return method(problem, self.max_iterations, self.tolerance_in_force, keys, to_signals)

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        fit = problem.as_linear("the Lasso")
        target = fit.target
        wavelets = wavelets_for(self.basis, prior.shape, self.levels, self.extension)
        transform: Operator = wavelets or prior.remember(basis_on_device, self.basis)
        if self.offset:
            level = torch.full((len(fit), prior.n), self.offset, dtype=prior.info.domain.dtype, device=prior.device)
            target = target - fit.operator.forward(level)
        penalty = Penalty(transform, is_orthonormal=wavelets is None or wavelets.extension == "periodic")
        return self.minimise(fit.operator, target, penalty, keys, self.offset)
