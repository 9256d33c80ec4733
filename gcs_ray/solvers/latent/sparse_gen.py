"""The solver `sparse_gen`. From `lm`'s fit, the sparse deviation v takes FISTA's steps while z takes Adam's."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from gcs_ray import models
from gcs_ray.contracts import iterates
from gcs_ray.contracts.batches import real_view, squared_norms
from gcs_ray.contracts.measurement import Measurement
from gcs_ray.contracts.prior import Prior, PriorInfo
from gcs_ray.contracts.problem import Fit, Problem
from gcs_ray.operators.bases import basis_on_device, check_basis
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.checks import Iterations, require_linear
from gcs_ray.solvers.latent.beyond_range import BeyondRangeSolver, CosineAdam, gradients
from gcs_ray.solvers.proximal.fista import largest_eigenvalue, shrink
from gcs_ray.solvers.sparse_bases import SparseBasis, wavelets_for

if TYPE_CHECKING:
    from torch import Tensor

_LATENT_STEP = 0.05  # The root mean square of the first step in z.


def _default_alpha(fit: Fit, residual: Tensor, gradient: Tensor) -> Tensor:
    """A multiple of the typical entry of the loss's `gradient` in v, at `lm`'s fit. It has shape (B, 1).

    Few measurements cannot tell which entries are wrong, so the multiple is then large, and v stays small. With many,
    only the noise should be left unexplained. The exponent that leads from one to the other was chosen on MNIST.
    """
    measured_fraction = fit.m * (1 + residual.is_complex()) / real_view(gradient).shape[1]
    noise = 0 if fit.noise is None else fit.noise / squared_norms(residual).sqrt().clamp(min=1e-30)
    multiple = 5 * (1 - measured_fraction.to(residual.real.dtype)).clamp(min=0) ** 12 + noise / 2 + 0.01
    return (multiple * (squared_norms(gradient) / gradient.shape[1]).sqrt())[:, None]


class SparseGenSolver(BeyondRangeSolver):
    """Sparse-Gen (Dhar, Grover and Ermon): a decoder's output plus a sparse deviation.

    It returns x = G(z) + U'v, where z and v minimise ‖A x - b‖² + `alpha` ‖v‖₁ + `penalty` ‖z‖². It begins with `lm`'s
    fit, and returns that fit unchanged if it is exact or within the declared noise. It takes linear measurements or
    their magnitudes. The defaults were chosen on MNIST, so for other images try a few values of `alpha`.
    """

    alpha: PositiveFloat | None = None
    """The weight of ‖v‖₁. Left out, each trial gets one that suits its residual, its noise and its number of
    measurements.
    """
    basis: SparseBasis = "pixel"
    """U, in which the deviation is sparse: `pixel`, another named basis such as `dct-2d`, a wavelet such as `db4`, or a
    file that holds a unitary matrix.
    """
    steps: Iterations = 200
    """The number of steps after `lm`'s fit."""

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        require_linear(measurement, or_magnitudes=True)
        if not wavelets_for(self.basis, info.shape):
            check_basis(self.basis, info.shape)

    def leave_range(self, prior: Prior, problem: Problem, z: Tensor, keys: Keys) -> tuple[Tensor, Tensor, int]:
        assert isinstance(problem, Fit)
        basis = wavelets_for(self.basis, prior.shape) or prior.remember(basis_on_device, self.basis)
        quick = prior.remember(models.streamlined) if isinstance(prior, models.Decoder) else prior

        def signals(z: Tensor, v: Tensor, decoder: Prior = quick) -> Tensor:
            deviation = basis.adjoint(v)
            return decoder.decode(z) + (deviation if prior.is_complex else deviation.real)

        def loss(z: Tensor, v: Tensor) -> Tensor:
            return problem.loss(signals(z, v)) + self.penalty * squared_norms(z)

        x = prior.decode(z)
        probe = keys.split("power method").normal(prior.n).to(x)
        length = 0.5 / largest_eigenvalue(problem.operator.gram(), probe).clamp(min=1e-30)[:, None]
        v = last = torch.zeros_like(basis.forward(x))
        alpha = self.alpha or _default_alpha(problem, problem.residual(x), gradients(loss, z, v)[1])
        adam = CosineAdam(_LATENT_STEP, self.steps)
        for step in range(self.steps):
            ahead = v + step / (step + 3) * (v - last)
            along_z, along_v = gradients(loss, z, ahead)
            z, v, last = z + adam.step(along_z), shrink(ahead - length * along_v, length * alpha), v
            iterates.report_iterate(partial(signals, z, v))
        return signals(z, v, prior), z, self.steps
