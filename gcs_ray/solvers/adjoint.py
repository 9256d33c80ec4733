"""The solver `adjoint`: one product with A*, and one with A to find the scale."""

from gcs_ray.contracts.batches import squared_norms
from gcs_ray.contracts.operator import Product
from gcs_ray.contracts.prior import Prior
from gcs_ray.contracts.problem import Problem
from gcs_ray.contracts.solver import Estimate
from gcs_ray.operators.rows import Rows
from gcs_ray.operators.scans import ScanSense
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.baseline import Baseline


class AdjointSolver(Baseline):
    """Zero-filling: `A* b`, with any weights on the rows undone, at the scale that fits the measurements best.

    It is a baseline, so it needs no network, and it takes any linear measurement. For rows of a basis, inpainting,
    block means and MRI with one coil, it is the solution of least norm. For several coils it is the usual combination:
    the sum of each coil's zero-filled image times the conjugate of its map. If the signals are real, it returns the
    real part. For the signal `scans` its magnitude is the root sum of squares of the coils' images, as in fastMRI.
    """

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        fit = problem.as_linear("zero-filling")
        operator, target = fit.operator, fit.target
        if isinstance(operator, ScanSense):
            spectra = operator.outer.adjoint(target / operator.outer.scale**2).unflatten(1, operator.inner.maps.shape)
            moduli = torch.linalg.vector_norm(torch.fft.ifft2(spectra, norm="ortho"), dim=1).flatten(1)
            return Estimate(torch.polar(moduli, operator.adjoint(target).angle()))
        if isinstance(operator, Product) and isinstance(operator.outer, Rows):
            density = operator.outer.density()
            target = operator.outer.adjoint(target) / torch.where(density > 0, density, 1)
            operator = operator.inner
        x = operator.adjoint(target)
        # An operator for real signals may refuse complex ones, so the real and imaginary parts go through it in turn.
        is_split = x.is_complex() and not prior.is_complex
        image = operator.forward(x.real) + 1j * operator.forward(x.imag) if is_split else operator.forward(x)
        x = x * (squared_norms(x) / squared_norms(image)).nan_to_num(0)[:, None]
        return Estimate(x if prior.is_complex else x.real)
