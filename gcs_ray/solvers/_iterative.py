"""What the solvers that descend on the latent have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, cast

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from gcs_ray.core.draws import Keys
from gcs_ray.core.limits import MOST_ITERATIONS, MOST_RESTARTS
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import Estimate, Solve, Solver
from gcs_ray.solvers import engines
from gcs_ray.solvers.engines.choice import can_compile
from gcs_ray.solvers.engines.rules import LevenbergMarquardt, Restarts, Rule

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.priors.networks.decoder import Decoder

Iterations = Annotated[int, Field(ge=1, le=MOST_ITERATIONS)]
RestartCount = Annotated[int, Field(ge=0, le=MOST_RESTARTS)]


def random_starts(keys: Keys, k: int, attempt: int = 0) -> Tensor:
    """Latents from N(0, I), which are the same for every solver."""
    return keys.split("starts").normal(k, draw=attempt)


class IterativeSolver(Solver):
    """Minimises |r|^2 + `penalty` |z|^2 by a rule that the engines run. Up to `restarts` further starts follow."""

    takes_stacked_priors: ClassVar[bool] = True

    restarts: RestartCount | None = 0
    agree: NonNegativeInt = 0
    penalty: NonNegativeFloat = 0.0

    def rule(self, info: PriorInfo) -> Rule:
        raise NotImplementedError

    def policy(self, info: PriorInfo) -> Restarts:
        return Restarts(self.restarts or 0, self.agree)

    @property
    def stays_in_range(self) -> bool:
        return True

    def ignores_batch(self, info: PriorInfo, measurement: Measurement) -> bool:
        return can_compile(info) and measurement.is_fit and self.rule(info).suits_compiled(info)

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        self.rule(info)

    def prepare(self, prior: Prior, traced: bool = False) -> Solve:
        decoder, rule, policy = cast("Decoder", prior), self.rule(prior.info), self.policy(prior.info)

        def solve(problem: Problem, keys: Keys) -> Estimate:
            def starts(trials: Tensor, attempt: int) -> Tensor:
                return random_starts(keys.select(trials), prior.k, attempt)

            return engines.descend_with_restarts(decoder, problem, rule, starts, policy, traced)

        return solve

    def refit(self, prior: Prior, problem: Problem, earlier: Estimate, keys: Keys) -> Estimate:
        z = earlier.z
        assert z is not None
        # Whichever rule found the minimum, a few quasi-Newton steps follow its move.
        rule, one_start = LevenbergMarquardt(30, 0.0, self.penalty, patience=30, secant=True), Restarts(0)
        return engines.descend_with_restarts(cast("Decoder", prior), problem, rule, lambda *_: z, one_start)
