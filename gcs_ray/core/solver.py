"""The contract of a `[[solvers]]` entry, which `gcs_ray.recover` uses too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import BeforeValidator, Field

from gcs_ray.core.draws import Keys
from gcs_ray.core.entry import Entry
from gcs_ray.core.errors import InputError
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior, PriorInfo, Role
from gcs_ray.core.problem import Problem

if TYPE_CHECKING:
    from torch import Tensor

# FINISHED says only that the solver returned. NAN is for a result that is not finite, and ERROR for an exception.
STATUS_NAMES = ("running", "converged", "stalled", "max_iterations", "nan", "finished", "error")
RUNNING, CONVERGED, STALLED, MAX_ITERATIONS, NAN, FINISHED, ERROR = range(len(STATUS_NAMES))


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a solver found for a batch.

    Attributes:
        x: Flat signals (B, n).
        z: Their latents (B, k), if it has any.
        status: Each trial's place in STATUS_NAMES, of shape (B,); by default "finished".
        stats: Numbers of shape (B,). `iterations`, `starts` and `seconds` fill the columns of those names, and any
            other NAME becomes the column `stats_NAME`.
        trace: Each trial's loss at each iteration (B, T), with NaN after its last.
        spread: Each entry's standard deviation (B, n), from a solver that samples a posterior.
    """

    x: Tensor
    z: Tensor | None = None
    status: Tensor | None = None
    stats: Mapping[str, Tensor] = field(default_factory=dict)
    trace: Tensor | None = None
    spread: Tensor | None = None


def checked_estimate(estimate: Estimate, prior: Prior, count: int) -> Estimate:
    """With x in double precision on the prior's device. Raises InputError unless it has a signal for each trial."""
    if not isinstance(estimate, Estimate) or estimate.x.shape != (count, prior.n):
        raise InputError(f"a solver must return an Estimate whose x has shape {(count, prior.n)}")
    if estimate.x.is_complex() and not prior.is_complex:
        raise InputError("the solver returned complex signals, but the network's are real")
    return replace(estimate, x=estimate.x.detach().to(prior.device, prior.info.domain.dtype))


Solve = Callable[[Problem, Keys], Estimate]


Labels = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(lambda given: (given,) if isinstance(given, str) else given)
]


class Solver(Entry):
    """A kind of solver. A subclass implements `solve`, or `prepare` if there is work to do once for each prior.

    `networks` has the labels of the spec's networks that it goes with; by default all.
    """

    section: ClassVar[str] = "solver"
    outside_identity: ClassVar[tuple[str, ...]] = ("name", "networks")

    networks: Labels | None = None

    @property
    def prior_role(self) -> Role:
        """The kind of prior that it needs. With "none" it is a baseline, and may use only the prior's `info`."""
        return "decoder"

    @property
    def stays_in_range(self) -> bool:
        """Whether its x is always G(z), so that a stored z gives it back."""
        return False

    def ignores_batch(self, info: PriorInfo, measurement: Measurement) -> bool:
        """Whether on a CPU a trial's result is the same to the bit in any batch."""
        return False

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        """Raise InputError for a combination that it cannot solve."""

    def prepare(self, prior: Prior, traced: bool = False) -> Solve:
        """The function that solves batches under this prior. `traced` asks for a trace, for a batch of one."""
        return lambda problem, keys: self.solve(prior, problem, keys)

    def refit(self, prior: Prior, problem: Problem, earlier: Estimate, keys: Keys) -> Estimate:
        """Solve a problem that is nearly the one behind `earlier`, which may serve as a start."""
        return self.prepare(prior)(problem, keys)

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        """`problem` is in double precision on the prior's device. All randomness must come from `keys`."""
        raise NotImplementedError
