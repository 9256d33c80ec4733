"""Forward passes for solvers that take small steps, at far less than the cost of reading all weights.

A *region* is the set of latents at which the same ReLUs are on. Inside one, the network is linear, and layer l's
pre-activation is J_l z. So if the Jacobians J_l are kept, a forward pass is a few products with k rows. When a unit
*flips* on or off, each later Jacobian changes by rank one. To keep them up to date in this way is to *track* them.

While many units flip at every step, tracking costs more than it saves. So only the first `tracked` layers are tracked,
and the others are evaluated directly, from the active units. Either way the numbers are the same, up to rounding.
No layer after a smooth or leaky activation can be tracked.
"""

from typing import NamedTuple

from numba import intp
from numpy import ndarray

from gcs_ray.solvers.latent.compiled.algebra import Picks, add_product, clear_rows, copy, sum_rows
from gcs_ray.solvers.latent.compiled.decorators import inner
from gcs_ray.solvers.latent.compiled.layers import (
    ACTIVATION,
    ACTIVE,
    LEAKY,
    OFFSET,
    OWN,
    RELU,
    SIZE,
    WIDTH,
    activate,
)
from gcs_ray.solvers.latent.compiled.simd import LANES, Pointer, at, broadcast, fma, load, signs_differ, store

# Further columns of the table of layers.
FLIPS = 5  # How many of its units flipped in the last pass.
LISTED = 6  # Whether its list of active units is up to date.
CURRENT = 7  # Whether its Jacobian is up to date.

# When fewer first-layer units than this flip at once, their effects on the third layer are taken from `Model.effects`.
FEW_FLIPS = 5
# After more flips than this in one pass, Jacobians are rebuilt.
MOST_FLIPS = 128


class Model(NamedTuple):
    """One trial's network and working memory. Matrices are flat, with a row for each input and WIDTH columns.

    Attributes:
        layers: The table of layers.
        weights: The decoder's layers; one network after another if each trial has its own.
        own: The weights of the last layer, if that is the trial's operator.
        jacobians: (layer, inputs * width): the derivatives of each layer's pre-activations.
        values: (layer, unit): the pre-activation of a ReLU, but the output of any other activation.
        slopes: (layer, unit): the activation's derivative. For a ReLU it is 1 or 0, and so records the region.
        units: Lists of units. Row l has layer l's active ones, and row depth + l its flipped ones.
        ramp: 0, 1, 2, ..., for a product that takes all rows.
        scratch: Four arrays, each with room for a Jacobian, and for MOST_FLIPS rows of any layer.
        effects: For each first-layer unit, its effect on the third layer when that was last needed.
        effect_times: For each of those, the journal's length at that time, or -1 if it is unknown. One more entry, the
            last, is the journal's length now.
        journal: The second layer's flips in order, as unit + 1 for on and -unit - 1 for off.
        no_blur: A zero for each unit.
        leak: The slope of a leaky ReLU below zero.
    """

    layers: ndarray
    weights: ndarray
    own: ndarray
    jacobians: ndarray
    values: ndarray
    slopes: ndarray
    units: ndarray
    ramp: ndarray
    scratch: ndarray
    effects: ndarray
    effect_times: ndarray
    journal: ndarray
    no_blur: ndarray
    leak: float


@inner
def weights_of(model: Model, layer: int) -> Pointer:
    offset = model.layers[layer, OFFSET]
    return at(model.own, 0) if offset == OWN else at(model.weights, offset)


@inner
def _forget_effects(times: ndarray) -> None:
    for unit in range(len(times)):
        times[unit] = -1
    times[-1] = 0


@inner
def reset(model: Model, inputs: int) -> None:
    """Turn every unit on, and forget all Jacobians but the first. Nothing of the last trial may affect the rounding."""
    for layer in range(len(model.layers)):
        row, slopes = at(model.layers, layer), at(model.slopes, layer)
        row[CURRENT], row[ACTIVE], row[LISTED] = layer == 0, row[SIZE], False
        for unit in range(row[WIDTH]):
            slopes[unit] = unit < row[SIZE]
    copy(at(model.jacobians, 0), weights_of(model, intp(0)), inputs * model.layers[0, WIDTH])
    _forget_effects(model.effect_times)


@inner
def _find_flips(values: Pointer, slopes: Pointer, width: int, flipped: Pointer) -> int:
    """List the units whose new value has another sign than their slope records. Returns how many there are."""
    flips = 0
    for start in range(0, width, LANES):
        if signs_differ(load(values, start), load(slopes, start)):
            for unit in range(start, start + LANES):
                # Every unit is written, but the next one overwrites it unless it has flipped.
                flipped[flips] = unit
                flips += (values[unit] > 0) != (slopes[unit] > 0)
    return flips


@inner
def _record_region(model: Model, layer: int, flips: int) -> None:
    """Enter the listed flips in the layer's slopes, and those of the second layer in the journal too."""
    row, slopes, flipped = at(model.layers, layer), at(model.slopes, layer), at(model.units, len(model.layers) + layer)
    if layer == 1 and model.effect_times[-1] + flips > len(model.journal):
        _forget_effects(model.effect_times)
    for place in range(flips):
        unit = flipped[place]
        slopes[unit] = 1 - slopes[unit]
        row[ACTIVE] += 1 if slopes[unit] else -1
        if layer == 1:
            model.journal[model.effect_times[-1]] = unit + 1 if slopes[unit] else -unit - 1
            model.effect_times[-1] += 1
    row[LISTED] = False


@inner
def active_units(model: Model, layer: int) -> Picks:
    """The layer's active units. They are listed on demand, since tracking seldom needs them."""
    row, slopes, active = at(model.layers, layer), at(model.slopes, layer), at(model.units, layer)
    if not row[LISTED]:
        count = 0
        for unit in range(row[SIZE]):
            active[count] = unit
            count += (slopes[unit] > 0) | (row[ACTIVATION] != RELU)
        row[ACTIVE], row[LISTED] = count, True
    return active, row[ACTIVE]


@inner
def _to_next_layer(model: Model, layer: int, source: Pointer, rows: int, out: Pointer) -> None:
    """Carry some changes of this layer's pre-activation, the `rows` of `source`, through to the next layer's."""
    width, next_width = model.layers[layer, WIDTH], model.layers[layer + 1, WIDTH]
    active, weights, shape = active_units(model, layer), weights_of(model, layer + 1), (next_width, next_width)
    if rows == 1:
        sum_rows(out, source, active, weights, shape)
    else:
        clear_rows(out, (at(model.ramp, 0), rows), shape)
        add_product(out, (at(model.ramp, 0), rows), source, (width, intp(1)), active, weights, shape)


@inner
def _effect_on_third_layer(model: Model, unit: int, out: Pointer) -> None:
    """Write to `out` how the third layer's pre-activation changes with the output of this first-layer unit.

    A solver that zigzags along a kink flips the same few units again and again. So their effects are kept, and only
    corrected for the second layer's flips since then, which the journal lists.
    """
    width, since, now = model.layers[2, WIDTH], model.effect_times[unit], model.effect_times[-1]
    outgoing, effect = at(weights_of(model, intp(1)), unit * model.layers[1, WIDTH]), at(model.effects, unit * width)
    weights = weights_of(model, intp(2))
    if since < 0 or now - since > model.layers[1, ACTIVE]:
        sum_rows(effect, outgoing, active_units(model, intp(1)), weights, (width, width))
    else:
        for place in range(since, now):
            entry = model.journal[place]
            line, factor = at(weights, (abs(entry) - 1) * width), outgoing[abs(entry) - 1] * (1 if entry > 0 else -1)
            for column in range(0, width, LANES):
                store(effect, column, fma(broadcast(effect, factor), load(line, column), load(effect, column)))
    model.effect_times[unit] = now
    copy(out, effect, width)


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
    change, which lies in the other of two arrays.
    """
    latent, before, change = at(model.scratch, 1), at(model.scratch, 2 + layer % 2), at(model.scratch, 3 - layer % 2)
    width, next_width = model.layers[layer, WIDTH], model.layers[layer + 1, WIDTH]
    flipped, jacobian = at(model.units, len(model.layers) + layer), at(model.jacobians, layer)
    if layer == 1 and rank < FEW_FLIPS:
        for u in range(rank):
            _effect_on_third_layer(model, model.units[len(model.layers), u], at(change, u * next_width))
    elif rank:
        _to_next_layer(model, layer, before, rank, change)
    for u in range(flips):
        unit = flipped[u]
        sign = 1 - 2 * at(model.slopes, layer)[unit]
        for i in range(inputs):
            latent[(rank + u) * inputs + i] = sign * jacobian[i * width + unit]
        copy(at(change, (rank + u) * next_width), at(weights_of(model, layer + 1), unit * next_width), next_width)
    ramp, target = at(model.ramp, 0), at(model.jacobians, layer + 1)
    add_product(
        target, (ramp, inputs), latent, (intp(1), inputs), (ramp, rank + flips), change, (next_width, next_width)
    )


@inner
def forward(model: Model, z: Pointer, inputs: int, tracked: int) -> None:
    """Bring every layer's values and slopes to z, and the Jacobians of the first `tracked` layers too."""
    depth, rank = len(model.layers), intp(0)  # The rank of this pass's change to the Jacobian of the layer at hand.
    for layer in range(depth):
        row, values, slopes = at(model.layers, layer), at(model.values, layer), at(model.slopes, layer)
        rebuilt, shape = layer < tracked and not row[CURRENT], (row[WIDTH], row[WIDTH])
        if rebuilt:
            _to_next_layer(model, layer - 1, at(model.jacobians, layer - 1), inputs, at(model.jacobians, layer))
            row[CURRENT] = True
        if layer < tracked:
            sum_rows(values, z, (at(model.ramp, 0), inputs), at(model.jacobians, layer), shape)
        else:
            sum_rows(
                values, at(model.values, layer - 1), active_units(model, layer - 1), weights_of(model, layer), shape
            )

        flipped = at(model.units, depth + layer)
        flips = row[FLIPS] = _find_flips(values, slopes, row[WIDTH], flipped) if row[ACTIVATION] == RELU else 0
        if layer + 1 < depth:
            cheaper = update_cost(inputs, row[ACTIVE], rank, flips) < inputs * row[ACTIVE]
            if layer + 1 >= tracked or rebuilt or not cheaper or rank + flips > MOST_FLIPS:
                model.layers[layer + 1, CURRENT] = False  # It will be rebuilt if it is tracked.
            elif model.layers[layer + 1, CURRENT] and rank + flips:
                _update_next_jacobian(model, layer, inputs, rank, flips)
                rank += flips
        if flips:
            _record_region(model, layer, flips)
        if row[ACTIVATION] >= LEAKY:
            activate(values, slopes, row[SIZE], row[ACTIVATION], at(model.no_blur, 0), model.leak)
