"""One kind for each section of a spec, written against gcs-ray's public names alone."""

import torch
from pydantic import PositiveInt

import gcs_ray
from gcs_ray import operators


class Waves(gcs_ray.DecoderNetwork):
    """Sums of the first `k` cosines, at `n` points."""

    k: PositiveInt = 3
    n: PositiveInt = 32

    def make_module(self, keys):
        angles = torch.outer(torch.linspace(0, torch.pi, self.n, dtype=torch.float64), torch.arange(self.k))
        return gcs_ray.MLP([angles.cos()])


class Modulated(gcs_ray.LinearMeasurement):
    """Random signs, then the first m coefficients of a DCT. Each trial has its own signs."""

    def draw_operator(self, prior, m, keys):
        signs = operators.Diagonal(prior.info.domain, keys.normal(prior.n).sign())
        return operators.subsampled("dct", prior.shape, torch.arange(m)) @ signs


class Bounded(gcs_ray.Signal):
    """G(z) for z uniform in [-1, 1]."""

    def draw(self, prior, keys):
        z = 2 * keys.uniform(prior.k) - 1
        return gcs_ray.Truth(prior.decode(z), prior.shape, z)


class LeastSquares(gcs_ray.Solver):
    """Exact for a linear network."""

    def solve(self, prior, problem, keys):
        fit = problem.as_linear("least squares")
        columns = prior.decode(torch.eye(prior.k, dtype=torch.float64, device=prior.device))
        design = fit.operator.forward_shared(columns).mT
        z = (torch.linalg.pinv(design) @ fit.target[..., None])[..., 0]
        return gcs_ray.Estimate(prior.decode(z), z, stats={"condition": torch.linalg.cond(design)})


class LargestError(gcs_ray.Metric):
    scale: str = "log"

    def score(self, truth, estimate):
        return (truth.x - estimate.x).abs().amax(1)
