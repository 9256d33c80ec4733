"""Sparse-Gen (Dhar, Grover and Ermon): x = G(z) + U'v, which minimises |A x - b|^2 + `alpha` |v|_1 + `penalty` |z|^2.

From `lm`'s fit, v takes FISTA's steps while z takes Adam's. Without `alpha`, each trial has its own, which scales with
the fit's residual, the noise and the number of measurements.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from gcs_ray.core import iterates
from gcs_ray.core.batches import real_view, squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.operators.bases import basis_on_device, check_basis
from gcs_ray.operators.wavelets import WAVELET_NAMES, Wavelets, settled
from gcs_ray.solvers._beyond import BeyondRangeSolver, Descent, gradients
from gcs_ray.solvers._iterative import Iterations
from gcs_ray.solvers._proximal import largest_eigenvalue, shrink
from gcs_ray.solvers._sampler import require_fit
from gcs_ray.solvers.lasso import SparseBasis

if TYPE_CHECKING:
    from torch import Tensor

_LATENT_STEP = 0.05


def _default_alpha(fit: Fit, residual: Tensor, gradient: Tensor) -> Tensor:
    """A multiple of the typical entry of the gradient in v at the start, of shape (B, 1).

    Few measurements cannot tell which entries are wrong, and then v should stay small. With many, only the noise should
    be left unexplained. The power between the two was chosen on MNIST's digits.
    """
    measured = (real_view(residual) != 0).sum(1) / real_view(gradient).shape[1]
    noise = 0 if fit.noise is None else fit.noise / squared_norms(residual).sqrt().clamp(min=1e-30)
    multiple = 5 * (1 - measured.to(residual.real.dtype)).clamp(min=0) ** 12 + noise / 2 + 0.01
    return (multiple * (squared_norms(gradient) / gradient.shape[1]).sqrt())[:, None]


class SparseGenSolver(BeyondRangeSolver):
    alpha: PositiveFloat | None = None
    basis: SparseBasis = "pixel"
    steps: Iterations = 200

    def _wavelets(self, shape: tuple[int, ...]) -> Operator | None:
        is_wavelet = isinstance(self.basis, str) and self.basis in WAVELET_NAMES
        return (
            Wavelets(Domain(shape), str(self.basis), *settled(str(self.basis), shape, None, None))
            if is_wavelet
            else None
        )

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        require_fit(measurement, takes_magnitudes=True)
        if not self._wavelets(info.shape):
            check_basis(self.basis, info.shape)

    def leave_range(self, prior: Prior, problem: Problem, z: Tensor, keys: Keys) -> tuple[Tensor, Tensor, int]:
        assert isinstance(problem, Fit)
        basis, operator = self._wavelets(prior.shape) or prior.remember(basis_on_device, self.basis), problem.operator

        def signals(z: Tensor, v: Tensor) -> Tensor:
            deviation = basis.adjoint(v)
            return prior.decode(z) + (deviation if prior.is_complex else deviation.real)

        def loss(z: Tensor, v: Tensor) -> Tensor:
            return problem.loss(signals(z, v)) + self.penalty * squared_norms(z)

        x = prior.decode(z)
        probe = keys.split("power method").normal(prior.n).to(x)
        length = 0.5 / largest_eigenvalue(operator.gram(), probe).clamp(min=1e-30)[:, None]
        v = last = torch.zeros_like(basis.forward(x))
        alpha = self.alpha or _default_alpha(problem, problem.residual(x), gradients(loss, z, v)[1])
        descent = Descent(_LATENT_STEP, self.steps)
        for step in range(self.steps):
            ahead = v + step / (step + 3) * (v - last)
            along_z, along_v = gradients(loss, z, ahead)
            z, v, last = z + descent.step(along_z), shrink(ahead - length * along_v, length * alpha), v
            iterates.report_iterate(lambda z=z, v=v: signals(z, v))
        return signals(z, v), z, self.steps
