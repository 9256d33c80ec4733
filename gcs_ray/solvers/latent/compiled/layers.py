"""What both kinds of pass know of a fully connected network: its table of layers, its activations, and its loss.

A bias is the weight of one more unit, which is constant. So a network has k `inputs`, or k + 1 if it has biases. The
measurement is one more layer, or is folded into the last. A unit is *active* if it is not a ReLU that is off.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from gcs_ray.solvers.latent import arithmetic
from gcs_ray.solvers.latent.compiled.decorators import inner
from gcs_ray.solvers.latent.compiled.simd import LANES, Pointer

blurred_relu = inner(arithmetic.blurred_relu)

# The activations. Those from LEAKY on have other slopes than 0 and 1. While a ReLU is blurred, it counts as LEAKY.
LINEAR, RELU, LEAKY, SIGMOID, TANH, SOFTPLUS = range(6)

# The columns of a table of layers.
OFFSET = 0  # Where the layer's weights begin, or OWN. They have a row for each of its inputs.
SIZE = 1  # Its number of units.
WIDTH = 2  # The length of a row of its weights: `width_for` its size.
ACTIVATION = 3
ACTIVE = 4  # How many of its units are active.
COLUMNS = 8  # The others are for tracking.py.

OWN = -1  # The OFFSET of the layer that is the trial's operator.


# The kinds of loss. For the last two, the last layer is a `Spike`'s data, and the one before it is the signal.
SQUARES, MAGNITUDES, COMPLEX_MAGNITUDES, WIGNER, WISHART = range(5)


class Target(NamedTuple):
    """What one trial's outputs are fitted to."""

    values: Pointer  # b, with a complex entry as two real ones; or a spike's `frobenius`, `norm` and `shift`
    loss_kind: int
    penalty: float
    k: int


def width_for(size: int) -> int:
    """The length of a row of `size` entries, rounded up to whole SIMD vectors.

    A long row is never a multiple of eight vectors, since such rows would all compete for a few sets of the cache.
    """
    vectors = -(-size // LANES)
    return LANES * (vectors + (vectors % 8 == 0) * (vectors > 8))


@inner
def use_network_at(layers: ndarray, offset: int) -> None:
    """Point the decoder's layers at the network whose weights begin at this `offset`."""
    shift = offset - layers[0, OFFSET]
    for layer in range(len(layers)):
        if layers[layer, OFFSET] != OWN:
            layers[layer, OFFSET] += shift


@inner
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
def activate(values: Pointer, slopes: Pointer, size: int, activation: int, variances: Pointer, leak: float) -> None:
    """Apply an activation from LEAKY on to the `values`, and set the `slopes`. `variances` are those of the blur."""
    if activation == LEAKY:
        for unit in range(size):
            values[unit], slopes[unit] = blurred_relu(values[unit], variances[unit], leak)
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
def compare(residuals: Pointer, values: Pointer, slopes: Pointer, size: int, target: Target, is_relu: bool) -> float:
    """Write the `residuals` of the last layer's `size` outputs, and return their squared norm.

    To take magnitudes acts as that layer's activation, so its derivatives become the `slopes`.
    """
    parts, loss = (target.loss_kind == MAGNITUDES) + 2 * (target.loss_kind == COMPLEX_MAGNITUDES), 0.0
    for row in range(size // parts if parts else 0):
        first, last = values[row * parts], values[row * parts + parts - 1]
        magnitude = math.sqrt(first * first + (parts - 1) * last * last)
        inverse = 1 / magnitude if magnitude else 0.0
        slopes[row * parts], slopes[row * parts + parts - 1] = first * inverse, last * inverse
        residuals[row] = magnitude - target.values[row]
        loss += residuals[row] * residuals[row]
    for unit in range(0 if parts else size):
        residual = residuals[unit] = values[unit] * (slopes[unit] if is_relu else 1.0) - target.values[unit]
        loss += residual * residual
    return loss
