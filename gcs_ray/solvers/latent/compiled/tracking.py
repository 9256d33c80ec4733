"""Forward and backward passes through a fully connected network, for far less than a pass through all its weights.

A *region* is the set of latents at which the same ReLUs are on. Inside one, the network is linear, and layer l's
pre-activation is J_l z. So if the Jacobians J_l are kept, a forward pass is a few products with k rows. When a unit
*flips* on or off, each later Jacobian changes by rank one. To keep them up to date in this way is to *track* them.

While many units flip at every step, tracking costs more than it saves. So only the first `tracked` layers are tracked,
and the others are evaluated directly, from the *active* units: those that are on. Either way the numbers are the same,
up to rounding. No layer after a smooth or leaky activation can be tracked.

A bias is the weight of one more unit, which is constant. So `inputs` is k, or k + 1 for a network with biases. The
measurement is one more layer, or is folded into the last.
"""

import math
from typing import NamedTuple

from numba import intp, uintp
from numpy import ndarray

from gcs_ray.solvers.latent import annealing
from gcs_ray.solvers.latent.compiled.algebra import add_product, copy, row_dots, set_product
from gcs_ray.solvers.latent.compiled.decorators import inlined, inner
from gcs_ray.solvers.latent.compiled.simd import LANES, load, signs_differ

blurred_relu = inner(annealing.blurred_relu)

# The activations. Those from LEAKY on have no regions. While a ReLU is blurred, it counts as LEAKY.
LINEAR, RELU, LEAKY, SIGMOID, TANH, SOFTPLUS = range(6)

# The columns of `Model.layers`.
OFFSET = 0  # Where the layer's weights begin in `Model.weights`, or OWN.
SIZE = 1  # Its number of units.
WIDTH = 2  # The length of a row of its weights or its Jacobian: `width_for` its size.
ACTIVATION = 3
ACTIVE = 4  # How many of its units are on.
FLIPS = 5  # How many flipped in the last pass.
LISTED = 6  # Whether its list of active units is up to date.
CURRENT = 7  # Whether its Jacobian is up to date.

OWN = -1  # The OFFSET of the layer whose weights are `Model.own`.
# When fewer first-layer units than this flip at once, their effects on the third layer are taken from `Model.effects`.
FEW_FLIPS = 5


class Model(NamedTuple):
    """One trial's network and working memory. Matrices are flat, with a row for each input and WIDTH columns.

    Attributes:
        layers: A row of integers for each layer, with the columns above.
        weights: The decoder's layers; one network after another if each trial has its own.
        own: The weights of the last layer, if that is the trial's operator.
        jacobians: (layer, inputs * width): the derivatives of each layer's pre-activations.
        values: (layer, unit): the pre-activation of a ReLU, but the output of any other activation.
        slopes: (layer, unit): the activation's derivative. For a ReLU it is 1 or 0, and so records the region.
        units: Lists of units. Row l has layer l's active ones, and row depth + l its flipped ones. Row -2 is a spare,
            and row -1 is 0, 1, 2, ..., for a product that takes all rows.
        scratch: Four arrays, each as large as a Jacobian. The last takes the loss's gradient to `backward`.
        effects: For each first-layer unit, its effect on the third layer when that was last needed.
        effect_times: For each of those, the journal's length at that time, or -1 if it is unknown. One more entry, the
            last, is the journal's length now.
        journal: The second layer's flips in order, as unit + 1 for on and -unit - 1 for off.
        variances: (layer, unit): the variance of the blur on the input of a LEAKY.
        leak: The slope of a leaky ReLU below zero.
    """

    layers: ndarray
    weights: ndarray
    own: ndarray
    jacobians: ndarray
    values: ndarray
    slopes: ndarray
    units: ndarray
    scratch: ndarray
    effects: ndarray
    effect_times: ndarray
    journal: ndarray
    variances: ndarray
    leak: float


def width_for(size: int) -> int:
    """The length of a row of `size` entries, rounded up to whole SIMD vectors.

    A long row is never a multiple of eight vectors, since such rows would all compete for a few sets of the cache.
    """
    vectors = -(-size // LANES)
    return LANES * (vectors + (vectors % 8 == 0) * (vectors > 8))


@inlined
def weights_of(model: Model, layer: int) -> ndarray:
    offset = model.layers[layer, OFFSET]
    return model.own if offset == OWN else model.weights[offset:]


@inner
def _forget_effects(model: Model) -> None:
    for unit in range(len(model.effect_times)):
        model.effect_times[unit] = -1
    model.effect_times[-1] = 0


@inner
def reset(model: Model, inputs: int) -> None:
    """Turn every unit on, and forget all Jacobians but the first. Nothing of the last trial may affect the rounding."""
    for layer in range(len(model.layers)):
        model.layers[layer, CURRENT] = layer == 0
        model.layers[layer, ACTIVE], model.layers[layer, LISTED] = model.layers[layer, SIZE], True
        for unit in range(model.layers[layer, WIDTH]):
            model.slopes[layer, unit] = unit < model.layers[layer, SIZE]
            model.units[layer, unit] = unit
    copy(model.jacobians[0], weights_of(model, 0), inputs * model.layers[0, WIDTH])
    _forget_effects(model)


@inner
def _find_flips(model: Model, layer: int) -> int:
    """List the units whose new value has another sign than their slope records. Returns how many there are."""
    values, slopes, flipped = model.values[layer], model.slopes[layer], model.units[len(model.layers) + layer]
    flips = 0
    for start in range(0, model.layers[layer, WIDTH], LANES):
        if signs_differ(load(values, start), load(slopes, start)):
            for unit in range(start, start + LANES):
                # Every unit is written, but the next one overwrites it unless it has flipped.
                flipped[flips] = unit
                flips += (values[unit] > 0) != (slopes[unit] > 0)
    return flips


@inner
def _record_region(model: Model, layer: int, flips: int) -> None:
    """Enter the listed flips in the layer's slopes, and those of the second layer in the journal too."""
    slopes = model.slopes[layer]
    if layer == 1 and model.effect_times[-1] + flips > len(model.journal):
        _forget_effects(model)
    for unit in model.units[len(model.layers) + layer, :flips]:
        slopes[unit] = 1 - slopes[unit]
        model.layers[layer, ACTIVE] += 1 if slopes[unit] else -1
        if layer == 1:
            model.journal[model.effect_times[-1]] = unit + 1 if slopes[unit] else -unit - 1
            model.effect_times[-1] += 1
    model.layers[layer, LISTED] = False


@inner
def list_active(model: Model, layer: int) -> None:
    """Bring the list of the layer's active units up to date. It is done on demand, since tracking seldom needs it."""
    if not model.layers[layer, LISTED]:
        slopes, active, count = model.slopes[layer], model.units[layer], 0
        for unit in range(model.layers[layer, SIZE]):
            active[uintp(count)] = unit
            count += slopes[unit] > 1e-20
        model.layers[layer, ACTIVE], model.layers[layer, LISTED] = count, True


@inner
def _to_next_layer(model: Model, layer: int, source: ndarray, rows: int, out: ndarray) -> None:
    """Carry some changes of this layer's pre-activation, the `rows` of `source`, through to the next layer's."""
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
def _effect_on_third_layer(model: Model, unit: int, out: ndarray) -> None:
    """Write to `out` how the third layer's pre-activation changes with the output of this first-layer unit.

    A solver that zigzags along a kink flips the same few units again and again. So their effects are kept, and only
    corrected for the second layer's flips since then, which the journal lists.
    """
    width, since, now = model.layers[2, WIDTH], model.effect_times[unit], model.effect_times[-1]
    outgoing, effect = weights_of(model, 1)[unit * model.layers[1, WIDTH] :], model.effects[unit * width :]
    if since < 0 or now - since > model.layers[1, ACTIVE]:
        _to_next_layer(model, intp(1), outgoing, intp(1), effect)
    else:
        left, picks = model.scratch[0], model.units[-2]
        for u in range(now - since):
            entry = model.journal[since + u]
            picks[u] = abs(entry) - 1
            left[u] = outgoing[picks[u]] if entry > 0 else -outgoing[picks[u]]
        add_product(effect, intp(1), left, weights_of(model, intp(2)), picks, now - since, width)
    model.effect_times[unit] = now
    copy(out, effect, width)


@inner
def rebuild(model: Model, layer: int, inputs: int) -> None:
    """Compute a layer's Jacobian from the one before."""
    _to_next_layer(model, layer - 1, model.jacobians[layer - 1], inputs, model.jacobians[layer])
    model.layers[layer, CURRENT] = True


@inner
def update_cost(inputs: int, active: int, rank: int, flips: int) -> int:
    """What it costs to update the next layer's Jacobian, in multiplications for each of its units.

    `rank` is that of the change in this layer's Jacobian, and `flips` and `active` count this layer's units. To rebuild
    the Jacobian instead costs `inputs` times `active`.
    """
    return rank * active + (rank + flips) * inputs


@inner
def _update_next_jacobian(model: Model, layer: int, inputs: int, rank: int, flips: int) -> None:
    """Pass on the change in this layer's Jacobian, and the effect of its flips, which must not be recorded yet.

    The change is `latent`' @ `change`, where both have `rank` rows and lie in the scratch arrays. Each flip adds a row
    to both: the unit's gradient in the latent, and its outgoing weights. Afterwards the two describe the next layer's
    change.
    """
    left, latent, change = model.scratch[0], model.scratch[1], model.scratch[2]
    width, next_width = model.layers[layer, WIDTH], model.layers[layer + 1, WIDTH]
    flipped = model.units[len(model.layers) + layer]
    weights, target = weights_of(model, layer + 1), model.jacobians[layer + 1]
    if layer == 1 and rank < FEW_FLIPS:
        for u in range(rank):
            _effect_on_third_layer(model, model.units[len(model.layers), u], change[u * next_width :])
    elif rank:
        _to_next_layer(model, layer, change, rank, change)
    for u in range(flips):
        unit = flipped[u]
        sign = 1 - 2 * model.slopes[layer, unit]
        for i in range(inputs):
            latent[(rank + u) * inputs + i] = sign * model.jacobians[layer, i * width + unit]
        # A change of higher rank than this is never passed on: a rebuild is cheaper.
        if rank + flips < inputs:
            copy(change[(rank + u) * next_width :], weights[unit * next_width :], next_width)
    # Add both parts to the next Jacobian: the change that was passed on, and then this layer's flips.
    for first, count, rows, picks in (
        (intp(0), rank, change, model.units[-1]),
        (rank, flips, weights, flipped),
    ):
        for i in range(inputs):
            for u in range(count):
                left[i * count + u] = latent[(first + u) * inputs + i]
        add_product(target, inputs, left, rows, picks, count, next_width)


@inlined
def _exp(value: float) -> float:
    """exp(value) by a series, which unlike the library's function can be vectorised.

    It is accurate to rounding as a part of 1 + exp(value), which is how it is used.
    """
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
    """Apply an activation that has no regions to the layer's values, and set its slopes."""
    values, slopes, variances = model.values[layer], model.slopes[layer], model.variances[layer]
    activation, size = model.layers[layer, ACTIVATION], model.layers[layer, SIZE]
    if activation == LEAKY:
        for unit in range(size):
            values[unit], slopes[unit] = blurred_relu(values[unit], variances[unit], model.leak)
        model.layers[layer, LISTED] = False
        return
    # The others all follow from one sigmoid: it is the slope of softplus, and tanh(u) is 2 sigmoid(2 u) - 1.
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
    layers, inputs = model.layers, len(z)
    rank = intp(0)  # Of the change that this pass has made to the Jacobian of the layer at hand.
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
                layers[layer + 1, CURRENT] = False  # It will be rebuilt if it is tracked.
            elif layers[layer + 1, CURRENT] and rank + flips:
                _update_next_jacobian(model, layer, inputs, rank, flips)
                rank += flips
        if flips:
            _record_region(model, layer, flips)
        if activation >= LEAKY:
            _activate(model, layer)


@inner
def backward(model: Model, tracked: int, gradient: ndarray) -> None:
    """Write the gradient in z to `gradient`. That in the last pre-activation is read from scratch[3], and
    overwritten.
    """
    layers, delta, earlier = model.layers, model.scratch[3], model.scratch[2]
    for layer in range(len(layers) - 1, tracked - 1, -1):
        slopes = model.slopes[layer - 1]
        count, active = layers[layer - 1, ACTIVE], model.units[layer - 1]
        row_dots(earlier, weights_of(model, layer), active, count, delta, layers[layer, WIDTH])
        for unit in range(layers[layer - 1, WIDTH]):
            delta[unit] = earlier[unit] * slopes[unit] if slopes[unit] > 0 else 0.0
    # From the last tracked layer, its Jacobian leads straight to z.
    row_dots(gradient, model.jacobians[tracked - 1], model.units[-1], len(gradient), delta, layers[tracked - 1, WIDTH])
