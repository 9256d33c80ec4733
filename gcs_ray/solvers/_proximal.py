"""The base of `tv` and `lasso`: their common options, and the choice of alpha, scale and precision for FISTA."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveFloat

from gcs_ray.core import iterates
from gcs_ray.core.batches import squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Operator
from gcs_ray.core.solver import Estimate
from gcs_ray.solvers._baseline import Baseline
from gcs_ray.solvers._checks import Iterations
from gcs_ray.solvers._fista import L1Problem, Penalty, ToSignals, fista

if TYPE_CHECKING:
    from torch import Tensor

# The default alpha, as a fraction of the largest entry of A* b.
_RELATIVE_ALPHA = 0.002
# Signals with fewer entries than this gain no speed from single precision.
_SMALLEST_SINGLE = 1024
# In single precision, the rounding error of a gradient is about this fraction of A* b.
_SINGLE_ROUNDING = 1e-7


class ProximalSolver(Baseline):
    """A baseline that minimises |A x - b|^2 / 2 + alpha |K x|_1. A subclass's `solve` gives its K to `minimise`."""

    alpha: PositiveFloat | None = None
    """The weight of the penalty, which is SigPy's `lamda`. Left out, it is 0.002 times the largest modulus in each
    trial's `A* b`, which suits data in any units. No default is the best value for your data, so tune it before you
    compare methods.
    """
    max_iterations: Iterations = 1000
    """The most iterations of FISTA for one trial."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """A trial has converged once the last fifth of its iterations has changed the objective by less than this fraction,
    and the gradients of the two terms nearly cancel. Left out, it is 1e-3 for `tv`; for `lasso` it is 3e-4 with a
    wavelet and 1e-4 with any other basis.
    """

    @property
    def fixed_alpha(self) -> float | None:
        """The alpha of all trials, or None if each trial's is in proportion to its measurements."""
        return self.alpha

    def default_tolerance(self) -> float:
        return 1e-3

    @property
    def tolerance_in_force(self) -> float:
        return self.default_tolerance() if self.tolerance is None else self.tolerance

    def iterate(self, problem: L1Problem, keys: Keys, to_signals: ToSignals) -> Estimate:
        """Run FISTA. A subclass may know a faster way for some operators."""
        return fista(problem, self.max_iterations, self.tolerance_in_force, keys, to_signals)

    def minimise(self, operator: Operator, target: Tensor, penalty: Penalty, keys: Keys, offset: float = 0) -> Estimate:
        """Solve for x, and return the signals `offset` + x.

        Each trial is solved in single precision if that is faster and can reach the tolerance.
        """
        back = operator.adjoint(target)
        back = back.to(operator.domain.dtype) if operator.domain.is_complex else back.real
        # Each trial is scaled to about 1, so that the squares of data in any units stay within float32's range.
        scale = back.abs().amax(1)
        scale = torch.where(scale > 0, scale, 1)
        alpha = self.fixed_alpha / scale if self.fixed_alpha else torch.full_like(scale, _RELATIVE_ALPHA)
        whole = L1Problem(operator, back / scale[:, None], squared_norms(target / scale[:, None]), alpha, penalty)
        rounding = _SINGLE_ROUNDING * (squared_norms(whole.back) / back.shape[1]).sqrt()
        # The test of convergence compares gradients of about sqrt(tolerance) alpha, which rounding must not drown.
        is_single = (self.tolerance_in_force**0.5 * alpha > 10 * rounding) & (back.shape[1] >= _SMALLEST_SINGLE)
        x, status, iterations = torch.empty_like(back), torch.empty_like(keys.trial), torch.empty_like(keys.trial)
        for dtype, chosen in ((torch.float32, is_single), (torch.float64, ~is_single)):
            if not len(trials := chosen.nonzero()[:, 0]):
                continue

            def to_signals(signals: Tensor, rows: Tensor, scales: Tensor = scale[trials, None]) -> Tensor:
                return offset + signals * scales[rows]

            part = (whole if len(trials) == len(back) else whole.select(trials)).to(back.device, dtype)
            part = replace(part, penalty=replace(penalty, transform=penalty.transform.to(back.device, dtype)))
            with iterates.only_trials(trials):
                found = self.iterate(part, keys.select(trials), to_signals)
            assert found.status is not None
            x[trials], status[trials], iterations[trials] = found.x.to(x.dtype), found.status, found.stats["iterations"]
        return Estimate(offset + x * scale[:, None], None, status, {"iterations": iterations})
