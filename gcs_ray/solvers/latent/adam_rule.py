"""The iteration of `adam`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gcs_ray.contracts.prior import PriorInfo
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.latent.arithmetic import Value
from gcs_ray.solvers.latent.gradient_steps import moved_to
from gcs_ray.solvers.latent.interface import State

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.solvers.latent.derivatives import Objective


def adam_schedule(lr: float, iteration: Value) -> tuple[Value, Value]:
    """The learning rate and the second moment's factor, both corrected for bias. `iteration` counts from 1."""
    return lr / (1 - 0.9**iteration), 1 / (1 - 0.999**iteration)


def adam_step(
    z: Value, gradient: Value, mean: Value, square: Value, rate: Value, correction: Value
) -> tuple[Value, ...]:
    """The new z and moments. The constants are the defaults of Kingma and Ba."""
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return z - rate * mean / ((square * correction) ** 0.5 + 1e-8), mean, square


class _Moments(NamedTuple):
    mean: Tensor
    square: Tensor


class Adam(NamedTuple):
    """The `Rule` of `adam`."""

    max_iterations: int
    tolerance: float
    penalty: float
    lr: float

    @property
    def takes_jacobians(self) -> bool:
        return False

    def suits_compiled(self, info: PriorInfo) -> bool:
        # Without ReLUs to track, torch does better: it turns the trials' products with vectors into one with a matrix.
        return info.has_relu_layers

    def begin(self, z: Tensor) -> _Moments:
        return _Moments(torch.zeros_like(z), torch.zeros_like(z))

    def iterate(self, objective: Objective, old: State) -> State:
        new, gradient = moved_to(old.candidate, objective, old, self.tolerance)
        rate, correction = adam_schedule(self.lr, old.iteration[:, None].double() + 1)
        candidate, mean, square = adam_step(new.z, gradient, old.memory.mean, old.memory.square, rate, correction)
        return new._replace(candidate=candidate, memory=_Moments(mean, square))
