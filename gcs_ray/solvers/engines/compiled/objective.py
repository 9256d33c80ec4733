"""The loss of a `Fit` and its derivatives, on a tracked network whose last layer gives A G(z)."""

import math
from typing import NamedTuple

from numba import njit
from numpy import ndarray

from gcs_ray.solvers.engines.compiled.algebra import dot, row_dots
from gcs_ray.solvers.engines.compiled.lanes import inner
from gcs_ray.solvers.engines.compiled.tracking import (
    ACTIVATION,
    LEAKY,
    RELU,
    SIZE,
    WIDTH,
    Model,
    backward,
    forward,
)


class Target(NamedTuple):
    values: ndarray
    # 0 to fit the outputs themselves; 1 or 2 to fit the magnitudes of real outputs, or of (real, imaginary) pairs.
    group: int
    penalty: float
    k: int


@inner
def trackable(model: Model) -> int:
    """How many layers are linear in z within a region: those up to an activation that has none."""
    for layer in range(len(model.layers)):
        if model.layers[layer, ACTIVATION] >= LEAKY:
            return layer + 1
    return len(model.layers)


# numba optimises a function's callees again at every level of nesting, so this level is folded into its callers.
@njit(inline="always")
def evaluate(model: Model, target: Target, z: ndarray, tracked: int) -> float:
    """The loss at z. Its gradient in the last pre-activation is left for `differentiate`."""
    forward(model, z, tracked)
    return _compare(model, target, z)


@inner
def _compare(model: Model, target: Target, z: ndarray) -> float:
    values, slopes, delta = model.values[-1], model.slopes[-1], model.scratch[3]
    size, loss = model.layers[-1, SIZE], target.penalty * dot(z, z, target.k)
    if target.group:
        for row in range(size // target.group):
            parts = values[row * target.group :]
            magnitude = math.sqrt(dot(parts, parts, target.group))
            residual = magnitude - target.values[row]
            loss += residual * residual
            for part in range(target.group):
                unit = row * target.group + part
                slopes[unit] = parts[part] / magnitude if magnitude else 0.0
                delta[unit] = 2 * residual * slopes[unit]
    else:
        gated = model.layers[-1, ACTIVATION] == RELU
        for unit in range(size):
            residual = values[unit] * (slopes[unit] if gated else 1.0) - target.values[unit]
            loss += residual * residual
            delta[unit] = 2 * residual * slopes[unit]
    for unit in range(size, model.layers[-1, WIDTH]):
        delta[unit] = 0.0
    return loss


@inner
def differentiate(model: Model, target: Target, z: ndarray, tracked: int, gradient: ndarray) -> None:
    """The gradient at the z that was last evaluated."""
    backward(model, tracked, gradient)
    for i in range(target.k):
        gradient[i] += 2 * target.penalty * z[i]


@inner
def gauss_newton(model: Model, target: Target, jacobian: ndarray, row: int, curvature: ndarray) -> None:
    """2 J'J at the z that was last evaluated, as k flat rows of whole lanes.

    `jacobian` is that of the last pre-activation, with `row` entries for each input.
    """
    width, scaled, slopes = model.layers[-1, WIDTH], model.scratch[2], model.slopes[-1]
    for i in range(target.k):
        line, source = scaled[i * width :], jacobian[i * row :]
        for unit in range(width):
            line[unit] = source[unit] * slopes[unit]
        for unit in range(0, width if target.group == 2 else 0, 2):
            line[unit], line[unit + 1] = line[unit] + line[unit + 1], 0.0
    stride = len(curvature) // target.k
    for i in range(target.k):
        line = curvature[i * stride :]
        row_dots(line, scaled, model.units[-1], i + 1, scaled[i * width :], width)
        line[i] += target.penalty
        for j in range(i + 1):
            line[j] = curvature[j * stride + i] = 2 * line[j]
