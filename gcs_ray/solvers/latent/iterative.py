"""The base of `lm`, `adam` and `negation`, which search the latent space."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar, NamedTuple, cast

from pydantic import NonNegativeFloat, NonNegativeInt

from gcs_ray.core.draws import Keys
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import Estimate, Solve, Solver
from gcs_ray.solvers import latent
from gcs_ray.solvers._checks import RestartCount
from gcs_ray.solvers.latent.choice import can_compile
from gcs_ray.solvers.latent.interface import Rule
from gcs_ray.solvers.latent.secant import Secant

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.priors.networks.decoder import Decoder


class RestartPolicy(NamedTuple):
    """How many starts a trial may take, and of which kinds. An exact fit always ends it.

    Attributes:
        restarts: The most starts after the first.
        agree: A trial that may have no exact fit is done once this many starts have found its lowest loss, or once that
            is within the declared noise. 0 turns off both rules, and the budget.
        budget: Such a trial also begins no further start once it has spent this many iterations.
        affine_start: Whether the first start is the fit of an affine approximation, where there is one.
        anneal: Whether some restarts are annealed.
    """

    restarts: int
    agree: int = 0
    budget: float = math.inf
    affine_start: bool = False
    anneal: bool = False


def random_starts(keys: Keys, k: int, attempt: int = 0) -> Tensor:
    """A latent from N(0, I) for each trial's start number `attempt`. Every solver gets the same ones."""
    return keys.split("starts").normal(k, draw=attempt)


class IterativeSolver(Solver):
    """Minimises |r(G(z))|^2 + `penalty` |z|^2. A subclass says how, by the `rule` that it gives the engines."""

    takes_stacked_priors: ClassVar[bool] = True

    restarts: RestartCount | None = 0
    """The most starts after the first. Only a trial without an exact fit starts again: first from minus its result,
    then from N(0, I). The start with the lowest loss wins, never the one with the lowest true error.
    """
    agree: NonNegativeInt = 0
    """Where noise or a real image rules out an exact fit, a trial stops restarting once this many starts have found its
    lowest loss. 0 turns that off, and also the rule that ends a trial whose fit is
    [within the declared noise](../explanation/solvers.md#restarts).
    """
    penalty: NonNegativeFloat = 0.0
    """The weight of ‖z‖² in the loss."""

    def rule(self, info: PriorInfo) -> Rule:
        """The iteration and its settings under this prior. Raises InputError if the options do not suit the prior."""
        raise NotImplementedError

    def policy(self, info: PriorInfo) -> RestartPolicy:
        """How many starts a trial may take under this prior, and of which kinds."""
        return RestartPolicy(self.restarts or 0, self.agree)

    @property
    def stays_in_range(self) -> bool:
        return True

    def ignores_batch(self, info: PriorInfo, measurement: Measurement) -> bool:
        if measurement.hides_sign and self.policy(info).anneal:  # Some restarts then run in torch.
            return False
        return can_compile(info) and measurement.is_fit and self.rule(info).suits_compiled(info)

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        self.rule(info)  # It refuses options that do not suit the prior.

    def prepare(self, prior: Prior, traced: bool = False) -> Solve:
        decoder, rule, policy = cast("Decoder", prior), self.rule(prior.info), self.policy(prior.info)

        def solve(problem: Problem, keys: Keys) -> Estimate:
            def random_latents(trials: Tensor, attempt: int) -> Tensor:
                return random_starts(keys.select(trials), prior.k, attempt)

            return latent.descend_with_restarts(decoder, problem, rule, random_latents, policy, traced)

        return solve

    def refit(self, prior: Prior, problem: Problem, earlier: Estimate, keys: Keys) -> Estimate:
        z = earlier.z
        assert z is not None
        # The minimum has moved only a little. Whichever rule found it, a few secant steps are enough to follow it.
        rule = Secant(max_iterations=30, tolerance=0.0, penalty=self.penalty, patience=30)
        return latent.descend_with_restarts(cast("Decoder", prior), problem, rule, lambda *_: z, RestartPolicy(0))
