"""The iteration of `negation`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gcs_ray.contracts.prior import PriorInfo
from gcs_ray.solvers.latent.arithmetic import Value
from gcs_ray.solvers.latent.gradient_steps import moved_to
from gcs_ray.solvers.latent.interface import State, choose

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.solvers.latent.derivatives import Objective


def descent_step(z: Value, gradient: Value, step: float) -> Value:
    return z - 0.5 * step * gradient


class Negation(NamedTuple):
    """The `Rule` of `negation`."""

    max_iterations: int
    tolerance: float
    penalty: float
    step: float

    @property
    def takes_jacobians(self) -> bool:
        return False

    def suits_compiled(self, info: PriorInfo) -> bool:
        return info.has_relu_layers

    def begin(self, z: Tensor) -> tuple[()]:
        return ()

    def iterate(self, objective: Objective, old: State) -> State:
        z = old.candidate
        new, gradient = moved_to(choose(objective.loss(-z) < objective.loss(z), -z, z), objective, old, self.tolerance)
        return new._replace(candidate=descent_step(new.z, gradient, self.step))
