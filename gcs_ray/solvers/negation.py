"""Gradient descent from z or -z, whichever has the lower loss (Huang, Hand, Heckel and Voroninski)."""

from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat

from gcs_ray.core.errors import InputError
from gcs_ray.core.prior import PriorInfo
from gcs_ray.solvers._iterative import Iterations, IterativeSolver
from gcs_ray.solvers.engines import rules


def default_step(info: PriorInfo) -> float:
    """Their 2^d / d^2 for d random ReLU layers, where the loss has a curvature of about 2^-d.

    It is too long for one layer, whose curvature is 1/2 on average and several times that along some directions.
    """
    if not info.widths:
        raise InputError("give step: its default, 2^d / d^2, needs a fully connected network of depth d")
    depth = len(info.widths) - 1
    return 2.0**depth / depth**2 if depth > 1 else 0.5 if info.final == "relu" else 0.25


class NegationSolver(IterativeSolver):
    # Revision 1 took a step of 2 for one layer.
    revision: ClassVar[int] = 2

    step: PositiveFloat | None = None
    max_iterations: Iterations = 5000
    tolerance: NonNegativeFloat = 1e-9

    def rule(self, info: PriorInfo) -> rules.Negation:
        return rules.Negation(self.max_iterations, self.tolerance, self.penalty, self.step or default_step(info))
