"""Levenberg-Marquardt's Jacobians for the layers that are not tracked. They are rebuilt in float32, in half the time.

A Jacobian only shapes the step. The residual and the gradient decide where a solver ends, and they stay in float64.
"""

import math
from typing import NamedTuple

from numba import intp, uintp
from numpy import ndarray

from gcs_ray.solvers.latent import annealing
from gcs_ray.solvers.latent.compiled.algebra import set_product
from gcs_ray.solvers.latent.compiled.decorators import inlined, inner
from gcs_ray.solvers.latent.compiled.simd import LANES
from gcs_ray.solvers.latent.compiled.tracking import (
    ACTIVATION,
    ACTIVE,
    LEAKY,
    OFFSET,
    OWN,
    SIZE,
    WIDTH,
    Model,
    list_active,
)

next_variance = inner(annealing.next_variance)


class Float32Model(NamedTuple):
    """The arrays of the same names in a `Model`, in float32. Their rows have `row_length` entries."""

    weights: ndarray
    offsets: ndarray  # where each of the decoder's layers begins in `weights`, and where the last ends
    own: ndarray
    jacobians: ndarray
    scratch: ndarray  # two arrays, each as large as a Jacobian


@inlined
def row_length(model: Model, layer: int) -> int:
    """The layer's WIDTH, rounded up to whole SIMD vectors of float32."""
    return -(-model.layers[layer, WIDTH] // (2 * LANES)) * 2 * LANES


@inlined
def use_weights_of(model32: Float32Model, trial: int) -> None:
    """Point the offsets at this trial's network, where each trial has its own."""
    shift = trial * (model32.offsets[-1] - model32.offsets[0]) - model32.offsets[0]
    for layer in range(len(model32.offsets)):
        model32.offsets[layer] += shift


@inner
def copy_rows(out: ndarray, length: int, source: ndarray, rows: int, width: int) -> None:
    """Copy rows of `width` entries into rows of `length`, which are filled up with zeros."""
    for row in range(rows):
        line, original = out[row * length :], source[row * width :]
        for i in range(width):
            line[i] = original[i]
        for i in range(width, length):
            line[i] = 0


@inner
def rebuild_jacobians(model: Model, model32: Float32Model, tracked: int, k: int) -> None:
    """Copy the Jacobian of the last tracked layer, and compute those of all later layers from it."""
    first, left = tracked - 1, model32.scratch[0]
    copy_rows(model32.jacobians[first], row_length(model, first), model.jacobians[first], k, model.layers[first, WIDTH])
    for layer in range(first, len(model.layers) - 1):
        list_active(model, layer)
        count, active, slopes = model.layers[layer, ACTIVE], model.units[layer], model.slopes[layer]
        for row in range(k):
            line, packed = model32.jacobians[layer, row * row_length(model, layer) :], left[row * count :]
            for u in range(count):
                unit = uintp(active[u])
                # A smaller slope counts as zero, since products with it would be subnormal numbers, and very slow.
                packed[u] = line[unit] * (slopes[unit] if slopes[unit] > 1e-10 else 0.0)
        is_own = model.layers[layer + 1, OFFSET] == OWN
        weights = model32.own if is_own else model32.weights[model32.offsets[layer + 1] :]
        set_product(model32.jacobians[layer + 1], k, left, weights, active, count, row_length(model, layer + 1))


@inner
def update_blur(model: Model, model32: Float32Model, factor: ndarray, size: float) -> None:
    """Move each blurred unit's variance towards its variance under the latent's posterior.

    The posterior's covariance is `size` (L L')^-1, so a unit whose gradient is j has the variance `size` |L^-1 j|^2.
    `factor` is L, and is overwritten.
    """
    k, inverse, product = len(factor), model32.scratch[0], model32.scratch[1]
    # Invert L in place: row i of the inverse needs only row i of L, and the inverse's earlier rows.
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
            set_product(product, intp(k), inverse, model32.jacobians[layer], model.units[-1], intp(k), length)
            # Sum the squares of the product's k rows into its first.
            for unit in range(units):
                product[unit] *= product[unit]
            for i in range(1, k):
                row = product[i * length :]
                for unit in range(units):
                    product[unit] += row[unit] * row[unit]
            for unit in range(units):
                variances[unit] = next_variance(variances[unit], product[unit])
