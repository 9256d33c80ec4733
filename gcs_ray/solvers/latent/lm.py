"""The solver `lm`. Here its defaults are chosen for a prior; its iteration and restarts are in engines/."""

from functools import cached_property
from math import inf
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from gcs_ray.core.entry import Options
from gcs_ray.core.errors import InputError
from gcs_ray.core.limits import LARGEST_DENSE_LATENT
from gcs_ray.core.prior import PriorInfo
from gcs_ray.core.sizing import has_small_jacobian
from gcs_ray.solvers._checks import Iterations, RestartCount
from gcs_ray.solvers.latent import rules
from gcs_ray.solvers.latent.iterative import IterativeSolver

DEFAULT_RESTARTS = 9
# Secant starts are long, and for signals outside the range they seldom find the same minimum. So unless `restarts` is
# given, no start begins once a trial has spent this many iterations.
SECANT_BUDGET = 200


class LmSolver(IterativeSolver):
    """Levenberg-Marquardt on the latent, with annealed restarts. It is the default for a decoder.

    It minimises ‖A G(z) - b‖² + `penalty` ‖z‖² by damped Gauss-Newton steps, and takes every kind of measurement, each
    with its own residual in place of A G(z) - b. Under a fully connected network the first start is the fit of an
    affine approximation to the network. It is drawn from N(0, I) under any other network, under a redrawn one, and for
    measurements that hide the signal's sign. [How the solvers work](../explanation/solvers.md) explains restarts,
    annealing and curvature.
    """

    revision: ClassVar[int] = 2

    restarts: RestartCount | None = None
    """The most starts after the first. Only a trial without a good enough fit starts again, and the start with the
    lowest loss wins, never the one with the lowest true error. Left out, it is 9; but with `secant` curvature, a trial
    to which `agree` applies then begins no new start after its 200th iteration.
    """
    agree: NonNegativeInt = 4
    max_iterations: Iterations | None = None
    """The most iterations of one start, not counting its annealing. Left out, it is 200 with `jacobian` curvature and
    1,000 with `secant`.
    """
    tolerance: NonNegativeFloat = 1e-12
    """A start has converged once its relative residual ‖A G(z) - b‖ / ‖b‖ is below this. It also ends at a minimum, or
    when it stops making progress.
    """
    curvature: Literal["jacobian", "secant"] | None = None
    """Where the loss's curvature comes from: the network's `jacobian`, or a `secant` (BFGS) estimate, with which an
    iteration costs one gradient whatever k is. Left out, it is `jacobian` for the fully connected networks that gcs-ray
    builds or recognises, and `secant` for any other.
    """
    anneal: bool | None = None
    """Whether some restarts (five of the default nine) first fit a blurred network, which has fewer local minima. Left
    out, it is true. Restarts are never annealed for real images, one-bit data or spiked models, which gain nothing from
    it, nor with `secant` curvature and k above 512.
    """

    @cached_property
    def options(self) -> Options:
        # Stored ids record the default as restarts = 9. A 9 that is given lifts SECANT_BUDGET, so it needs another id.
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
        usual_iterations, patience = (1000, 12) if secant else (200, 6)
        return rules.LevenbergMarquardt(
            self.max_iterations or usual_iterations, self.tolerance, self.penalty, patience, secant
        )

    def policy(self, info: PriorInfo) -> rules.RestartPolicy:
        secant = self.rule(info).secant
        restarts = DEFAULT_RESTARTS if self.restarts is None else self.restarts
        budget = SECANT_BUDGET if secant and self.restarts is None else inf
        anneal = self.anneal is not False and (not secant or info.k <= LARGEST_DENSE_LATENT)
        return rules.RestartPolicy(restarts, self.agree, budget, affine_start=has_small_jacobian(info), anneal=anneal)
