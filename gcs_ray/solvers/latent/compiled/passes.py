"""Plain passes through a network, and the Jacobians of Levenberg-Marquardt, which are made afresh in float32.

A Jacobian has a row for each unit, with the latent's k directions in the SIMD lanes. So a product needs a weight only
if the units at both its ends are active, which is a quarter of them under ReLUs.

A pass is bound by memory, and so is twice as fast in float32. A solver's last passes are *precise*: in float64.
"""

from typing import NamedTuple

from numba import float64, intp
from numpy import ndarray

from gcs_ray.solvers.latent import annealing
from gcs_ray.solvers.latent.compiled.algebra import add_product, clear_rows, copy, row_dots, sum_rows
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
from gcs_ray.solvers.latent.compiled.operator_layer import OperatorLayer, measure
from gcs_ray.solvers.latent.compiled.simd import Pointer, at, broadcast, fma, lanes_for, load, store, sum_lanes

next_variance = inner(annealing.next_variance)


class Network(NamedTuple):
    """One trial's network, and the results of its last pass. Layer 0 is the input."""

    layers: ndarray
    weights: ndarray  # the decoder's; one network after another if each trial has its own
    values: ndarray  # (layer, unit): the outputs
    slopes: ndarray  # (layer, unit): the activation's derivatives
    variances: ndarray  # (layer, unit): of the blur on the input of a LEAKY
    active: ndarray  # (layer, place): the list of its active units. That of layer 0 is 0, 1, 2, ... to the row's end
    leak: float


class Float32(NamedTuple):
    """What a `Network` needs beside itself to be solved under."""

    weights: ndarray
    operator: ndarray  # (output, input)
    jacobians: ndarray  # (layer, unit, direction): of the pre-activations. That of layer 0 is the identity
    scratch: ndarray  # (unit, direction)


@inner
def _finish(network: Network, layer: int) -> bool:
    """Activate the layer's sums, and list its active units. Returns whether its slopes may have changed."""
    size, activation = network.layers[layer, SIZE], network.layers[layer, ACTIVATION]
    values, slopes, active = at(network.values, layer), at(network.slopes, layer), at(network.active, layer)
    count, changes = 0, intp(activation >= LEAKY)
    if activation >= LEAKY:
        activate(values, slopes, size, activation, at(network.variances, layer), network.leak)
    else:
        for unit in range(size):
            slope = 1.0 if values[unit] > 0 or activation != RELU else 0.0
            changes += slope != slopes[unit]
            values[unit], slopes[unit] = values[unit] * slope, slope
    for unit in range(size):
        # Every unit is written, but the next one overwrites it unless it is active.
        active[count] = unit
        count += (slopes[unit] != 0) | (activation > LEAKY)
    network.layers[layer, ACTIVE] = count
    return changes > 0


@inner
def forward(
    network: Network, single: Float32, operator: OperatorLayer, trial: int, z: Pointer, is_precise: bool
) -> bool:
    """Bring every layer to z. Returns whether the Jacobians may have changed."""
    layers, scratch, has_changed = network.layers, at(single.scratch, 0), False
    copy(at(network.values, 0), z, layers[0, SIZE])
    for layer in range(1, len(layers)):
        before, sums, offset = at(network.values, layer - 1), at(network.values, layer), layers[layer, OFFSET]
        if offset == OWN:
            outs, width = (at(network.active, 0), layers[layer, SIZE]), single.operator.shape[1]
            if is_precise:
                measure(operator, trial, before, sums)
            else:
                copy(scratch, before, width)
                row_dots(sums, at(single.operator, 0), outs, scratch, width)
        else:
            ins, width = (at(network.active, layer - 1), layers[layer - 1, ACTIVE]), layers[layer, WIDTH]
            if is_precise:
                sum_rows(sums, before, ins, at(network.weights, offset), (width, width))
            else:
                sum_rows(scratch, before, ins, at(single.weights, offset), (width, width))
                copy(sums, scratch, width)
        has_changed |= _finish(network, layer)
    return has_changed


@inner
def differentiate(network: Network, single: Float32, first: int) -> None:
    """Compute the Jacobians at the last pass, from layer `first` on. That of layer 1 is the same at every latent."""
    layers, directions = network.layers, single.scratch.shape[1]
    for layer in range(first, len(layers)):
        before, jacobian = at(single.jacobians, layer - 1), at(single.jacobians, layer)
        ins = at(network.active, layer - 1), layers[layer - 1, ACTIVE]
        if layers[layer - 1, ACTIVATION] >= LEAKY:
            scaled, slopes, zero = at(single.scratch, 0), at(network.slopes, layer - 1), broadcast(before, 0.0)
            for place in range(ins[1]):
                unit = ins[0][place]
                # A smaller slope counts as zero, since products with it would be subnormal numbers, and very slow.
                slope = broadcast(before, slopes[unit] if abs(slopes[unit]) > 1e-10 else 0.0)
                for entry in range(unit * directions, (unit + 1) * directions, lanes_for(before)):
                    store(scaled, entry, fma(slope, load(before, entry), zero))
            before = scaled
        # The blur needs the gradients of the units that are off too.
        takes_all = layer == 1 or layers[layer, ACTIVATION] == LEAKY
        outs = at(network.active, 0 if takes_all else layer), layers[layer, SIZE if takes_all else ACTIVE]
        if layers[layer, OFFSET] == OWN:
            weights, steps = at(single.operator, 0), (single.operator.shape[1], intp(1))
        else:
            weights, steps = at(single.weights, layers[layer, OFFSET]), (intp(1), layers[layer, WIDTH])
        clear_rows(jacobian, outs, (directions, directions))
        add_product(jacobian, outs, weights, steps, ins, before, (directions, directions))


@inner
def update_blur(network: Network, single: Float32, root: ndarray) -> None:
    """Move each blurred unit's variance towards its variance under a latent whose covariance is root root'."""
    directions, product, ramp = single.scratch.shape[1], at(single.scratch, 0), at(network.active, 0)
    for layer in range(len(network.layers)):
        if network.layers[layer, ACTIVATION] == LEAKY:
            units, variances = (ramp, network.layers[layer, SIZE]), at(network.variances, layer)
            clear_rows(product, units, (directions, directions))
            jacobian, steps = at(single.jacobians, layer), (directions, intp(1))
            add_product(product, units, jacobian, steps, (ramp, len(root)), at(root, 0), (directions, directions))
            for unit in range(units[1]):
                squares = broadcast(product, 0.0)
                for entry in range(unit * directions, (unit + 1) * directions, lanes_for(product)):
                    squares = fma(load(product, entry), load(product, entry), squares)
                variances[unit] = next_variance(variances[unit], float64(sum_lanes(squares)))
