"""Region tracking: a fully connected network's outputs and derivatives, for far less than a pass through its weights.

Inside an activation region, layer l's pre-activation is J_l z. Keep the Jacobians J_l, and a forward pass is a
few thin products. When a unit changes sign, each later Jacobian changes by rank one. While many units change at
every step that costs more than it saves, so only the first `tracked` layers are tracked, and the others are
evaluated directly on their active units. Either way the numbers are the same, up to rounding. Nothing after
a smooth or leaky activation can be tracked.

A bias is the weight of one more unit that is constant. The measurement is one more layer, or is folded into the last.
"""

import math
from typing import NamedTuple

from numba import intp, njit, uintp
from numpy import ndarray

from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.compiled.algebra import add_product, copy, row_dots, set_product
from gcs_ray.solvers.engines.compiled.lanes import LANES, inner, load, signs_differ

# From LEAKY on, activations have no regions. A ReLU that is blurred is a LEAKY.
LINEAR, RELU, LEAKY, SIGMOID, TANH, SOFTPLUS = range(6)
blurred_relu = inner(rules.blurred_relu)
# The columns of `Model.layers`. WIDTH is `width_for` its SIZE; ACTIVE counts the units that are on, and
# FLIPS the last pass's changes of sign. LISTED and CURRENT say that its list of units and its Jacobian are up to date.
OFFSET, SIZE, WIDTH, ACTIVATION, ACTIVE, FLIPS, LISTED, CURRENT = range(8)


class Model(NamedTuple):
    """One trial's network and working state. Matrices are flat, with one row for each input."""

    layers: ndarray  # a row of integers for each layer
    weights: ndarray  # the decoder's layers, shared by all trials
    own: ndarray  # this trial's layer, which has OFFSET -1
    jacobians: ndarray  # (layer, inputs * width), of the pre-activations
    values: ndarray  # (layer, unit), before a ReLU but after any other activation
    slopes: ndarray  # (layer, unit), the activation's derivative: for a ReLU, the region
    units: ndarray  # a row for each layer's active units, one for each layer's flipped units, a spare, and 0, 1, 2, ...
    scratch: ndarray  # (4, inputs * widest)
    echoes: ndarray  # for each first-layer unit, a row: its effect on the third layer when that was last needed
    stamps: ndarray  # how long the journal was then, or -1; and last, how long it is now
    journal: ndarray  # the second layer's changes of sign, as unit + 1 for on and -unit - 1 for off
    variances: ndarray  # (layer, unit), of the blur on a LEAKY's input
    leak: float


def width_for(size: int) -> int:
    """Whole vectors; but not a multiple of eight of them, since such rows would compete for a few sets of the cache."""
    vectors = -(-size // LANES)
    return LANES * (vectors + (vectors % 8 == 0) * (vectors > 8))


@njit(inline="always")
def weights_of(model: Model, layer: int) -> ndarray:
    offset = model.layers[layer, OFFSET]
    return model.own if offset < 0 else model.weights[offset:]


@inner
def _forget_echoes(model: Model) -> None:
    for unit in range(len(model.stamps)):
        model.stamps[unit] = -1
    model.stamps[-1] = 0


@inner
def reset(model: Model, inputs: int) -> None:
    """Forget the last trial, so that nothing of it shows in this one's rounding."""
    for layer in range(len(model.layers)):
        model.layers[layer, CURRENT] = layer == 0
        model.layers[layer, ACTIVE], model.layers[layer, LISTED] = model.layers[layer, SIZE], True
        for unit in range(model.layers[layer, WIDTH]):
            model.slopes[layer, unit] = unit < model.layers[layer, SIZE]
            model.units[layer, unit] = unit
    copy(model.jacobians[0], weights_of(model, 0), inputs * model.layers[0, WIDTH])
    _forget_echoes(model)


@inner
def _find_flips(model: Model, layer: int) -> int:
    values, slopes, flipped = model.values[layer], model.slopes[layer], model.units[len(model.layers) + layer]
    flips = 0
    for start in range(0, model.layers[layer, WIDTH], LANES):
        if signs_differ(load(values, start), load(slopes, start)):
            for unit in range(start, start + LANES):
                flipped[flips] = unit
                flips += (values[unit] > 0) != (slopes[unit] > 0)
    return flips


@inner
def _record_region(model: Model, layer: int, flips: int) -> None:
    slopes = model.slopes[layer]
    if layer == 1 and model.stamps[-1] + flips > len(model.journal):
        _forget_echoes(model)
    for unit in model.units[len(model.layers) + layer, :flips]:
        slopes[unit] = 1 - slopes[unit]
        model.layers[layer, ACTIVE] += 1 if slopes[unit] else -1
        if layer == 1:
            model.journal[model.stamps[-1]] = unit + 1 if slopes[unit] else -unit - 1
            model.stamps[-1] += 1
    model.layers[layer, LISTED] = False


@inner
def list_active(model: Model, layer: int) -> None:
    """Done only on demand, since most tracked steps have no use for the list."""
    if not model.layers[layer, LISTED]:
        slopes, active, count = model.slopes[layer], model.units[layer], 0
        for unit in range(model.layers[layer, SIZE]):
            active[uintp(count)] = unit
            count += slopes[unit] > 1e-20
        model.layers[layer, ACTIVE], model.layers[layer, LISTED] = count, True


@inner
def _push(model: Model, layer: int, source: ndarray, rows: int, out: ndarray) -> None:
    """Carry `rows` tangents of this layer's pre-activation through to the next layer's."""
    list_active(model, layer)
    count, width = model.layers[layer, ACTIVE], model.layers[layer, WIDTH]
    active, slopes, left = model.units[layer], model.slopes[layer], model.scratch[0]
    for row in range(rows):
        line, packed = source[row * width :], left[row * count :]
        for u in range(count):
            unit = uintp(active[u])
            packed[u] = line[unit] * slopes[unit]
    set_product(out, rows, left, weights_of(model, layer + 1), active, count, model.layers[layer + 1, WIDTH])


@inner
def _echo(model: Model, unit: int, out: ndarray) -> None:
    """A first-layer unit's effect on the third layer.

    A solver that zigzags along a kink flips the same few units again and again. Their effects are kept, and are
    brought up to date from the journal.
    """
    width, since, now = model.layers[2, WIDTH], model.stamps[unit], model.stamps[-1]
    outgoing, echo = weights_of(model, 1)[unit * model.layers[1, WIDTH] :], model.echoes[unit * width :]
    if since < 0 or now - since > model.layers[1, ACTIVE]:
        _push(model, intp(1), outgoing, intp(1), echo)
    else:
        left, picks = model.scratch[0], model.units[-2]
        for u in range(now - since):
            entry = model.journal[since + u]
            picks[u] = abs(entry) - 1
            left[u] = outgoing[picks[u]] if entry > 0 else -outgoing[picks[u]]
        add_product(echo, intp(1), left, weights_of(model, intp(2)), picks, now - since, width)
    model.stamps[unit] = now
    copy(out, echo, width)


@inner
def rebuild(model: Model, layer: int, inputs: int) -> None:
    """Compute a layer's Jacobian from the one before."""
    _push(model, layer - 1, model.jacobians[layer - 1], inputs, model.jacobians[layer])
    model.layers[layer, CURRENT] = True


@inner
def update_cost(inputs: int, active: int, rank: int, flips: int) -> int:
    """Multiplications for each unit of the next layer, to pass on a change of this `rank` and these `flips`."""
    return rank * active + (rank + flips) * inputs


@inner
def _update(model: Model, layer: int, inputs: int, rank: int, flips: int) -> None:
    """Pass a change on to the next Jacobian, before the flips are recorded.

    This layer's Jacobian changed by latent' @ change, with `rank` rows each. Every flip adds a row: the unit's own
    gradient, and its outgoing weights. `change` is left as the next layer's.
    """
    left, latent, change = model.scratch[0], model.scratch[1], model.scratch[2]
    width, next_width = model.layers[layer, WIDTH], model.layers[layer + 1, WIDTH]
    flipped = model.units[len(model.layers) + layer]
    weights, target = weights_of(model, layer + 1), model.jacobians[layer + 1]
    if layer == 1 and rank < 5:
        for u in range(rank):
            _echo(model, model.units[len(model.layers), u], change[u * next_width :])
    elif rank:
        _push(model, layer, change, rank, change)
    for u in range(flips):
        unit = flipped[u]
        sign = 1 - 2 * model.slopes[layer, unit]
        for i in range(inputs):
            latent[(rank + u) * inputs + i] = sign * model.jacobians[layer, i * width + unit]
        # A change of higher rank than this is never passed on: a rebuild is cheaper.
        if rank + flips < inputs:
            copy(change[(rank + u) * next_width :], weights[unit * next_width :], next_width)
    for first, count, rows, picks in (
        (intp(0), rank, change, model.units[-1]),
        (rank, flips, weights, flipped),
    ):
        for i in range(inputs):
            for u in range(count):
                left[i * count + u] = latent[(first + u) * inputs + i]
        add_product(target, inputs, left, rows, picks, count, next_width)


@njit(inline="always")
def _exp(value: float) -> float:
    """A series, which unlike the library's function can be vectorised. Beside 1, its error is only rounding."""
    # exp(v) is exp(v / 256) squared eight times. Carrying exp - 1 keeps the small digits.
    small = min(max(value, -100.0), 100.0) / 256
    excess = 0.0
    for term in range(14, 0, -1):
        excess = small * (1 / term) * (1 + excess)
    for _ in range(8):
        excess *= 2 + excess
    return 1 + excess


@inner
def _activate(model: Model, layer: int) -> None:
    values, slopes, variances = model.values[layer], model.slopes[layer], model.variances[layer]
    activation, size = model.layers[layer, ACTIVATION], model.layers[layer, SIZE]
    if activation == LEAKY:
        for unit in range(size):
            values[unit], slopes[unit] = blurred_relu(values[unit], variances[unit], model.leak)
        model.layers[layer, LISTED] = False
        return
    # The others all follow from one sigmoid. tanh(u) is 2 sigmoid(2 u) - 1.
    factor = 2.0 if activation == TANH else 1.0
    for unit in range(size):
        slopes[unit] = 1 / (1 + _exp(-factor * values[unit]))
    if activation == SOFTPLUS:
        for unit in range(size):
            values[unit] = values[unit] if values[unit] > 20 else math.log1p(_exp(values[unit]))
    else:
        for unit in range(size):
            values[unit] = factor * slopes[unit] - (factor - 1)
            slopes[unit] *= factor * factor * (1 - slopes[unit])


@inner
def forward(model: Model, z: ndarray, tracked: int) -> None:
    """Bring every layer's values and slopes to z, and the Jacobians of the first `tracked` layers too."""
    layers, inputs, rank = model.layers, len(z), intp(0)
    for layer in range(len(layers)):
        values, width, activation = model.values[layer], layers[layer, WIDTH], layers[layer, ACTIVATION]
        rebuilt = layer < tracked and not layers[layer, CURRENT]
        if rebuilt:
            rebuild(model, layer, inputs)
        if layer < tracked:
            set_product(values, intp(1), z, model.jacobians[layer], model.units[-1], inputs, width)
        else:
            list_active(model, layer - 1)
            count, active, before = layers[layer - 1, ACTIVE], model.units[layer - 1], model.values[layer - 1]
            left = model.scratch[0]
            for u in range(count):
                left[u] = before[uintp(active[u])]
            set_product(values, intp(1), left, weights_of(model, layer), active, count, width)

        flips = layers[layer, FLIPS] = _find_flips(model, layer) if activation == RELU else 0
        if layer + 1 < len(layers):
            count = layers[layer, ACTIVE]
            cheaper = update_cost(inputs, count, rank, flips) < inputs * count
            if layer + 1 >= tracked or rebuilt or not cheaper:
                layers[layer + 1, CURRENT] = False
            elif layers[layer + 1, CURRENT] and rank + flips:
                _update(model, layer, inputs, rank, flips)
                rank += flips
        if flips:
            _record_region(model, layer, flips)
        if activation >= LEAKY:
            _activate(model, layer)


@inner
def backward(model: Model, tracked: int, gradient: ndarray) -> None:
    """The gradient in z, from that in the last pre-activation, which is in scratch[3]. That is overwritten."""
    layers, delta, earlier = model.layers, model.scratch[3], model.scratch[2]
    for layer in range(len(layers) - 1, tracked - 1, -1):
        slopes = model.slopes[layer - 1]
        count, active = layers[layer - 1, ACTIVE], model.units[layer - 1]
        row_dots(earlier, weights_of(model, layer), active, count, delta, layers[layer, WIDTH])
        for unit in range(layers[layer - 1, WIDTH]):
            delta[unit] = earlier[unit] * slopes[unit] if slopes[unit] > 0 else 0.0
    row_dots(
        gradient,
        model.jacobians[tracked - 1],
        model.units[-1],
        len(gradient),
        delta,
        layers[tracked - 1, WIDTH],
    )
