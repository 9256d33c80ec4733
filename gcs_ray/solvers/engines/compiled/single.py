"""The Jacobians of layers that are not tracked, in float32 and so in half the time.

The residual and the gradient decide where a solver ends, and stay in float64. The Jacobian only steers.
"""

import math
from typing import NamedTuple

from numba import intp, njit, uintp
from numpy import ndarray

from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.compiled.algebra import set_product
from gcs_ray.solvers.engines.compiled.lanes import LANES, inner
from gcs_ray.solvers.engines.compiled.tracking import (
    ACTIVATION,
    ACTIVE,
    LEAKY,
    OFFSET,
    SIZE,
    WIDTH,
    Model,
    list_active,
)

next_variance = inner(rules.next_variance)


class Singles(NamedTuple):
    """Like the same arrays of a Model, but each row has `row_length` entries."""

    weights: ndarray
    offsets: ndarray  # of each of the decoder's layers in `weights`, and of their end
    own: ndarray
    jacobians: ndarray
    scratch: ndarray  # (2, inputs * widest)


@njit(inline="always")
def row_length(model: Model, layer: int) -> int:
    return -(-model.layers[layer, WIDTH] // (2 * LANES)) * 2 * LANES


@njit(inline="always")
def use_singles_of(singles: Singles, trial: int) -> None:
    """Where each trial has its own network."""
    shift = trial * (singles.offsets[-1] - singles.offsets[0]) - singles.offsets[0]
    for layer in range(len(singles.offsets)):
        singles.offsets[layer] += shift


@inner
def narrow(out: ndarray, length: int, source: ndarray, rows: int, width: int) -> None:
    """Copy rows of `width` entries into rows of `length`."""
    for row in range(rows):
        line, original = out[row * length :], source[row * width :]
        for i in range(width):
            line[i] = original[i]
        for i in range(width, length):
            line[i] = 0


@inner
def rebuild_singles(model: Model, singles: Singles, tracked: int, k: int) -> None:
    """From the last tracked layer on."""
    first, left = tracked - 1, singles.scratch[0]
    narrow(singles.jacobians[first], row_length(model, first), model.jacobians[first], k, model.layers[first, WIDTH])
    for layer in range(first, len(model.layers) - 1):
        list_active(model, layer)
        count, active, slopes = model.layers[layer, ACTIVE], model.units[layer], model.slopes[layer]
        for row in range(k):
            line, packed = singles.jacobians[layer, row * row_length(model, layer) :], left[row * count :]
            for u in range(count):
                unit = uintp(active[u])
                # Products of numbers that are smaller still would be subnormal, and very slow.
                packed[u] = line[unit] * (slopes[unit] if slopes[unit] > 1e-10 else 0.0)
        weights = singles.own if model.layers[layer + 1, OFFSET] < 0 else singles.weights[singles.offsets[layer + 1] :]
        set_product(singles.jacobians[layer + 1], k, left, weights, active, count, row_length(model, layer + 1))


@inner
def update_blur(model: Model, singles: Singles, factor: ndarray, size: float) -> None:
    """Move each blurred unit's variance towards `size` J' (L L')^-1 J, where `factor` is L. That is overwritten."""
    k, inverse, whitened = len(factor), singles.scratch[0], singles.scratch[1]
    # Row i of the inverse needs only its earlier rows, so it can take the place of L's.
    for i in range(k):
        line, reciprocal = factor[i], 1 / factor[i, i]
        for j in range(i):
            share, earlier = -line[j] * reciprocal, factor[j]
            line[j] = 0.0
            for column in range(j + 1):
                line[column] += share * earlier[column]
        line[i] = reciprocal
        for j in range(k):
            inverse[i * k + j] = line[j] * math.sqrt(size) if j <= i else 0.0
    for layer in range(len(model.layers)):
        if model.layers[layer, ACTIVATION] == LEAKY:
            length, variances, units = row_length(model, layer), model.variances[layer], model.layers[layer, SIZE]
            set_product(whitened, intp(k), inverse, singles.jacobians[layer], model.units[-1], intp(k), length)
            for unit in range(units):
                whitened[unit] *= whitened[unit]
            for i in range(1, k):
                row = whitened[i * length :]
                for unit in range(units):
                    whitened[unit] += row[unit] * row[unit]
            for unit in range(units):
                variances[unit] = next_variance(variances[unit], whitened[unit])
