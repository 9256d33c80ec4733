"""The loss of a `Fit` and its derivatives, on a tracked network whose last layer gives A G(z)."""

import math
from typing import NamedTuple

from numpy import ndarray

from gcs_ray.solvers.latent.compiled.algebra import dot, row_dots
from gcs_ray.solvers.latent.compiled.decorators import inlined, inner
from gcs_ray.solvers.latent.compiled.tracking import ACTIVATION, LEAKY, RELU, SIZE, WIDTH, Model, backward, forward


class Target(NamedTuple):
    """What one trial's outputs are fitted to."""

    values: ndarray  # b, with a complex entry as two real ones
    # How many outputs make one magnitude in b: 1 if they are real, and 2 if complex. With 0, b holds the outputs.
    magnitude_parts: int
    penalty: float
    k: int


@inner
def trackable(model: Model) -> int:
    """How many layers can be tracked: all up to the first whose activation has no regions, and that one."""
    for layer in range(len(model.layers)):
        if model.layers[layer, ACTIVATION] >= LEAKY:
            return layer + 1
    return len(model.layers)


@inlined
def evaluate(model: Model, target: Target, z: ndarray, tracked: int) -> float:
    """The loss at z. Its gradient in the last pre-activation is left in scratch[3], for `differentiate`."""
    forward(model, z, tracked)
    return _compare(model, target, z)


@inner
def _compare(model: Model, target: Target, z: ndarray) -> float:
    values, slopes, delta = model.values[-1], model.slopes[-1], model.scratch[3]
    size, loss = model.layers[-1, SIZE], target.penalty * dot(z, z, target.k)
    if target.magnitude_parts:
        # Taking the magnitude acts as the last layer's activation, so its derivatives become that layer's slopes.
        for row in range(size // target.magnitude_parts):
            parts = values[row * target.magnitude_parts :]
            magnitude = math.sqrt(dot(parts, parts, target.magnitude_parts))
            residual = magnitude - target.values[row]
            loss += residual * residual
            for part in range(target.magnitude_parts):
                unit = row * target.magnitude_parts + part
                slopes[unit] = parts[part] / magnitude if magnitude else 0.0
                delta[unit] = 2 * residual * slopes[unit]
    else:
        ends_in_relu = model.layers[-1, ACTIVATION] == RELU
        for unit in range(size):
            residual = values[unit] * (slopes[unit] if ends_in_relu else 1.0) - target.values[unit]
            loss += residual * residual
            delta[unit] = 2 * residual * slopes[unit]
    for unit in range(size, model.layers[-1, WIDTH]):
        delta[unit] = 0.0
    return loss


@inner
def differentiate(model: Model, target: Target, z: ndarray, tracked: int, gradient: ndarray) -> None:
    """Write to `gradient` the loss's gradient at the z that was last evaluated."""
    backward(model, tracked, gradient)
    for i in range(target.k):
        gradient[i] += 2 * target.penalty * z[i]


@inner
def gauss_newton(model: Model, target: Target, jacobian: ndarray, row: int, curvature: ndarray) -> None:
    """Write 2 J'J at the z that was last evaluated to `curvature`, which has k flat rows of whole SIMD vectors.

    `jacobian` is that of the last pre-activation, in either precision, and its rows lie `row` entries apart.
    """
    width, scaled, slopes = model.layers[-1, WIDTH], model.scratch[2], model.slopes[-1]
    for i in range(target.k):
        line, source = scaled[i * width :], jacobian[i * row :]
        for unit in range(width):
            line[unit] = source[unit] * slopes[unit]
        # The two parts of a complex output move one magnitude.
        for unit in range(0, width if target.magnitude_parts == 2 else 0, 2):
            line[unit], line[unit + 1] = line[unit] + line[unit + 1], 0.0
    stride = len(curvature) // target.k
    for i in range(target.k):
        line = curvature[i * stride :]
        row_dots(line, scaled, model.units[-1], i + 1, scaled[i * width :], width)
        line[i] += target.penalty
        for j in range(i + 1):
            line[j] = curvature[j * stride + i] = 2 * line[j]
