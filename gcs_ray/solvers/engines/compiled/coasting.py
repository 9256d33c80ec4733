"""Losses and gradients for the first-order solvers, which take thousands of small steps.

Each step uses the cheapest of three ways to the same numbers. While many units change sign, layers are evaluated
directly. When few do, they are tracked. When none has for a while, the solver coasts: inside a region the loss is an
exact quadratic, and within a ball around an anchor only the few nearest units can change sign, so a step needs a
k x k product and a look at those.
"""

from typing import NamedTuple

from numba import intp
from numpy import ndarray

from gcs_ray.solvers.engines.compiled.algebra import copy, dot, set_product
from gcs_ray.solvers.engines.compiled.lanes import inner
from gcs_ray.solvers.engines.compiled.objective import Target, differentiate, evaluate, gauss_newton, trackable
from gcs_ray.solvers.engines.compiled.tracking import (
    ACTIVATION,
    ACTIVE,
    FLIPS,
    LEAKY,
    RELU,
    WIDTH,
    Model,
    reset,
    update_cost,
)

WATCHED = 32
# The entries of `Coast.state`. CALM counts steps without a change of sign; REACH is the ball's squared radius.
TRACKED, CALM, COASTING, REACH, ANCHOR_LOSS = range(5)
# The rows of `Coast.vectors`. PULL is the curvature times MOVE, which is z - ANCHOR.
ANCHOR, ANCHOR_GRADIENT, MOVE, PULL, MARGINS, SAVINGS = range(6)


class Coast(NamedTuple):
    state: ndarray
    vectors: ndarray
    curvature: ndarray  # (k, k rounded up to whole lanes)
    normals: ndarray  # (inputs * WATCHED): each watched unit's Jacobian, signed to be positive in the region


@inner
def begin(model: Model, coast: Coast, inputs: int) -> None:
    reset(model, inputs)
    coast.state[TRACKED], coast.state[CALM], coast.state[COASTING], coast.state[REACH] = 1, 0, 0, 1e-3
    for layer in range(len(model.layers)):
        coast.vectors[SAVINGS, layer] = 0
        model.layers[layer, FLIPS] = model.layers[layer, WIDTH]


@inner
def _choose_depth(model: Model, inputs: int, tracked: int, savings: ndarray) -> int:
    """How many layers to track next, from a running mean of what tracking each would have saved per step."""
    layers, rank, best, best_gain, gain = model.layers, intp(0), 1, 0.0, 0.0
    for layer in range(1, trackable(model)):
        active, flips = layers[layer - 1, ACTIVE], layers[layer - 1, FLIPS]
        upkeep = min(update_cost(inputs, active, rank, flips), inputs * active)
        if layer == 2 and rank < 5:
            upkeep -= rank * active // 2  # Many of these echoes are already known.
        rank += flips
        # A direct pass reads the weights twice, and from a slower cache than the Jacobians are in.
        saving = 3.0 * active - upkeep - inputs
        savings[layer] += (max(saving, -6.0 * active) - savings[layer]) / 6
        # To start tracking costs a rebuild, which must pay for itself within a few dozen steps.
        entry = inputs * active / 32 if layer >= tracked else 0.0
        gain += (savings[layer] - entry) * layers[layer, WIDTH]
        if gain > best_gain:
            best, best_gain = layer + 1, gain
    return best


@inner
def _watch(model: Model, coast: Coast, inputs: int, k: int) -> None:
    """Choose a ball that at most WATCHED units' boundaries cross, and copy those units."""
    layers, distances, count = model.layers, model.scratch[0], 0
    for layer in range(len(layers)):
        if layers[layer, ACTIVATION] == RELU:
            width, squares, values = layers[layer, WIDTH], distances[count:], model.values[layer]
            for unit in range(width):
                squares[unit] = 0.0
            for i in range(k):
                line = model.jacobians[layer, i * width :]
                for unit in range(width):
                    squares[unit] += line[unit] * line[unit]
            # A unit that z does not move gets NaN or inf here, and is never near.
            for unit in range(width):
                squares[unit] = values[unit] * values[unit] / squares[unit]
            count += width
    reach, near = min(3 * coast.state[REACH], 1e6) + 1e-20, WATCHED + 1
    while near > WATCHED:
        reach, near = (reach / 1.5 if reach > 1e-30 else 0.0), 0
        for unit in range(count):
            near += distances[unit] < reach
    coast.state[REACH] = reach

    for at in range(inputs * WATCHED):
        coast.normals[at] = 0.0
    slot = count = 0
    for layer in range(len(layers)):
        width = layers[layer, WIDTH] if layers[layer, ACTIVATION] == RELU else 0
        for unit in range(width):
            if distances[count + unit] < reach:
                sign = 2 * model.slopes[layer, unit] - 1
                for i in range(inputs):
                    coast.normals[i * WATCHED + slot] = sign * model.jacobians[layer, i * width + unit]
                slot += 1
        count += width


@inner
def _in_region(model: Model, coast: Coast, z: ndarray, k: int) -> bool:
    move, margins = coast.vectors[MOVE], coast.vectors[MARGINS]
    for i in range(k):
        move[i] = z[i] - coast.vectors[ANCHOR, i]
    set_product(margins, intp(1), z, coast.normals, model.units[-1], len(z), intp(WATCHED))
    crossed = 0
    for slot in range(WATCHED):
        crossed += margins[slot] < 0
    return not crossed and dot(move, move, k) < coast.state[REACH]


@inner
def loss_at(model: Model, target: Target, coast: Coast, z: ndarray) -> float:
    """Coasting gives the loss only to the rounding of the anchor's, so a final loss is best taken from `evaluate`."""
    state, vectors, k, depth = coast.state, coast.vectors, target.k, len(model.layers)
    if state[COASTING] and _in_region(model, coast, z, k):
        width = len(coast.curvature) // k
        set_product(vectors[PULL], intp(1), vectors[MOVE], coast.curvature, model.units[-1], k, width)
        change = dot(vectors[MOVE], vectors[ANCHOR_GRADIENT], k) + dot(vectors[MOVE], vectors[PULL], k) / 2
        return max(state[ANCHOR_LOSS] + change, 0.0)

    tracked = _choose_depth(model, len(z), intp(state[TRACKED]), vectors[SAVINGS])
    loss = evaluate(model, target, z, tracked)
    state[TRACKED], state[COASTING] = tracked, 0
    state[CALM] += 1
    for layer in range(depth):
        if model.layers[layer, FLIPS] or model.layers[layer, ACTIVATION] >= LEAKY:
            state[CALM] = 0
    # An anchor costs about this many tracked steps, so a calm that ends at once loses at most half its time.
    if state[CALM] > 1 + k / 10 and tracked == depth and not target.group:
        differentiate(model, target, z, tracked, vectors[ANCHOR_GRADIENT, :k])
        gauss_newton(model, target, model.jacobians[-1], model.layers[-1, WIDTH], coast.curvature)
        _watch(model, coast, len(z), k)
        copy(vectors[ANCHOR], z, k)
        for i in range(k):
            vectors[PULL, i] = 0.0
        state[CALM], state[COASTING], state[ANCHOR_LOSS] = 0, 1, loss
    return loss


@inner
def gradient_at(model: Model, target: Target, coast: Coast, z: ndarray, gradient: ndarray) -> None:
    """For the z of the last `loss_at`."""
    if coast.state[COASTING]:
        for i in range(target.k):
            gradient[i] = coast.vectors[ANCHOR_GRADIENT, i] + coast.vectors[PULL, i]
    else:
        differentiate(model, target, z, intp(coast.state[TRACKED]), gradient)
