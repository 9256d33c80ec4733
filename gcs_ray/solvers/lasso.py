"""The sparsity baseline of Bora et al.: x = `offset` + U'c, where c minimises |A x - b|^2 / 2 + `alpha` |c|_1.

It is solved by FISTA with adaptive restarts, without a matrix, until the duality gap is small. The prior is not used.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import PositiveFloat

from gcs_ray.core.batches import real_view, squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import Prior, PriorInfo, Role
from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import CONVERGED, MAX_ITERATIONS, Estimate, Solver
from gcs_ray.operators.bases import Basis, BasisInput, basis_on_device, check_basis
from gcs_ray.solvers._iterative import Iterations

if TYPE_CHECKING:
    from torch import Tensor

# The duality gap, as a share of the objective, at which a trial ends; and how often it is looked at.
_GAP, _CHECK_EVERY = 1e-4, 10
_POWER_ITERATIONS = 15


def _step_sizes(operator: Operator, keys: Keys) -> Tensor:
    """About 1 / |A|^2, of shape (B, 1). The power method errs low, which the margin makes up for."""
    vector = keys.split("power method").normal(operator.domain.n)
    for _ in range(_POWER_ITERATIONS):
        vector = operator.adjoint(operator.forward(torch.nn.functional.normalize(vector, eps=1e-300))).real
    return 1 / (1.1 * vector.norm(dim=1, keepdim=True)).clamp(min=1e-300)


def _is_optimal(coefficients: Tensor, residual: Tensor, gradient: Tensor, target: Tensor, alpha: float) -> Tensor:
    objective = squared_norms(residual) / 2 + alpha * coefficients.abs().sum(1)
    dual = real_view(residual) * (alpha / gradient.abs().amax(1, keepdim=True).clamp(min=alpha))
    return objective + (dual * (dual / 2 + real_view(target))).sum(1) <= _GAP * objective


def fista(
    operator: Operator, basis: Basis, target: Tensor, alpha: float, max_iterations: int, keys: Keys
) -> tuple[Tensor, Tensor, Tensor]:
    """The coefficients (B, n), the iterations and the status."""
    step, trials = _step_sizes(operator, keys), torch.arange(len(target), device=target.device)
    found, iterations = step.new_zeros(len(target), basis.n), torch.full_like(trials, max_iterations)
    status = torch.full_like(trials, MAX_ITERATIONS)
    coefficients = last_coefficients = found.clone()
    last_descended, age = found.clone(), torch.zeros_like(step)
    for iteration in range(max_iterations):
        residual = operator.forward(basis.adjoint(coefficients)) - target
        gradient = basis.forward(operator.adjoint(residual).real)
        if (
            iteration % _CHECK_EVERY == 0
            and (done := _is_optimal(coefficients, residual, gradient, target, alpha)).any()
        ):
            found[trials[done]], iterations[trials[done]], status[trials[done]] = (
                coefficients[done],
                iteration,
                CONVERGED,
            )
            going = (~done).nonzero()[:, 0]
            state = trials, target, step, age, coefficients, last_coefficients, last_descended, gradient
            trials, target, step, age, coefficients, last_coefficients, last_descended, gradient = (
                part[going] for part in state
            )
            operator = operator.select(going)
            if not len(going):
                break
        # The gradient is linear, so the step from the extrapolated point is an extrapolation of the last two steps.
        momentum, descended = age / (age + 3), coefficients - step * gradient
        ahead = coefficients + momentum * (coefficients - last_coefficients)
        moved = descended + momentum * (descended - last_descended)
        new = moved - moved.clamp(-alpha * step, alpha * step)
        went_uphill = ((ahead - new) * (new - coefficients)).sum(1, keepdim=True) > 0
        coefficients, last_coefficients, last_descended, age = new, coefficients, descended, (age + 1) * ~went_uphill
    found[trials] = coefficients
    return found, iterations, status


class LassoSolver(Solver):
    # Revision 1 was scikit-learn's coordinate descent, which stops elsewhere.
    revision: ClassVar[int] = 2

    alpha: PositiveFloat = 0.1
    basis: BasisInput = "pixel"
    offset: float = 0.0
    max_iterations: Iterations = 1000

    @property
    def prior_role(self) -> Role:
        return "none"

    def _require_real(self, info: PriorInfo) -> None:
        is_complex = self.basis.startswith("dft") if isinstance(self.basis, str) else self.basis.value.dtype.kind == "c"
        if info.is_complex or is_complex:
            raise InputError("the Lasso needs real signals and a real basis")

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        if not measurement.is_linear:
            raise InputError(f"it needs linear measurements, which those of kind = {measurement.kind!r} are not")
        check_basis(self.basis, info.shape)
        self._require_real(info)

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        self._require_real(prior.info)
        fit, basis = problem.as_linear("the Lasso"), prior.remember(basis_on_device, self.basis)
        offset = torch.full((len(fit), prior.n), self.offset, dtype=torch.float64, device=prior.device)
        target = fit.target - fit.operator.forward(offset)
        coefficients, iterations, status = fista(fit.operator, basis, target, self.alpha, self.max_iterations, keys)
        return Estimate(offset + basis.adjoint(coefficients), None, status, {"iterations": iterations})
