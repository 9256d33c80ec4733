"""What the rules of `adam` and `negation` share: they take every step, until the gradient is small."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gcs_ray.contracts.solver import CONVERGED, NAN
from gcs_ray.solvers.latent.arithmetic import Value
from gcs_ray.solvers.latent.interface import State, dot

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.solvers.latent.derivatives import Objective


def gradient_status(squared_norm: Value, tolerance: float) -> Value:
    """From the gradient's squared norm: CONVERGED, NAN, or else RUNNING, which is 0."""
    finite = squared_norm < math.inf
    return CONVERGED * (squared_norm < tolerance * tolerance) + NAN * (1 - 1 * finite)


def moved_to(z: Tensor, objective: Objective, old: State, tolerance: float) -> tuple[State, Tensor]:
    """The state at z, and the gradient there."""
    loss, gradient = objective.gradient(z)
    return old._replace(z=z, loss=loss, status=gradient_status(dot(gradient, gradient), tolerance)), gradient
