"""Levenberg-Marquardt: damped Gauss-Newton steps on the latent, with annealed restarts until the fit is exact."""

from functools import cached_property
from math import inf
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from gcs_ray.core.entry import Options
from gcs_ray.core.errors import InputError
from gcs_ray.core.limits import LARGEST_DENSE_LATENT
from gcs_ray.core.prior import PriorInfo
from gcs_ray.core.sizing import has_small_jacobian
from gcs_ray.solvers._iterative import Iterations, IterativeSolver, RestartCount
from gcs_ray.solvers.engines import rules

DEFAULT_RESTARTS = 9
# Secant starts are long, and on signals outside the range they seldom agree. Unless `restarts` is given, none begins
# after this many iterations.
SECANT_BUDGET = 200


class LmSolver(IterativeSolver):
    revision: ClassVar[int] = 2

    restarts: RestartCount | None = None
    agree: NonNegativeInt = 4
    max_iterations: Iterations | None = None
    tolerance: NonNegativeFloat = 1e-12
    curvature: Literal["jacobian", "secant"] | None = None
    anneal: bool | None = None

    @cached_property
    def options(self) -> Options:
        # The default is stored as its number, from which the same number, when given, must then be told apart.
        given = {"budget": "none"} if self.restarts == DEFAULT_RESTARTS else {}
        return {"kind": self.kind, "restarts": DEFAULT_RESTARTS} | super().options | given

    @property
    def format_1_options(self) -> Options:
        return {"restarts": DEFAULT_RESTARTS} | super().format_1_options

    def rule(self, info: PriorInfo) -> rules.LevenbergMarquardt:
        if self.curvature == "jacobian" and not has_small_jacobian(info):
            cause = "a Jacobian that fits in memory" if info.widths else "a fully connected network"
            raise InputError(f'curvature = "jacobian" needs {cause}')
        secant = self.curvature == "secant" or not has_small_jacobian(info)
        iterations, patience = (1000, 12) if secant else (200, 6)
        return rules.LevenbergMarquardt(
            self.max_iterations or iterations, self.tolerance, self.penalty, patience, secant
        )

    def policy(self, info: PriorInfo) -> rules.Restarts:
        secant = self.rule(info).secant
        most = DEFAULT_RESTARTS if self.restarts is None else self.restarts
        budget = SECANT_BUDGET if secant and self.restarts is None else inf
        anneal = self.anneal is not False and (not secant or info.k <= LARGEST_DENSE_LATENT)
        return rules.Restarts(most, self.agree, budget, has_small_jacobian(info), anneal)
