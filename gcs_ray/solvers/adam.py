"""Adam on the latent. The defaults are the protocol of Berk et al."""

from pydantic import NonNegativeFloat, PositiveFloat

from gcs_ray.core.prior import PriorInfo
from gcs_ray.solvers._iterative import Iterations, IterativeSolver
from gcs_ray.solvers.engines import rules


class AdamSolver(IterativeSolver):
    lr: PositiveFloat = 0.1
    max_iterations: Iterations = 5000
    tolerance: NonNegativeFloat = 1e-7

    def rule(self, info: PriorInfo) -> rules.Adam:
        return rules.Adam(self.max_iterations, self.tolerance, self.penalty, self.lr)
