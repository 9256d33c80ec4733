"""The error that message passing reaches under a random ReLU network, as all its widths grow in proportion.

Message passing sees each layer as if through Gaussian noise, and state evolution follows the precision of that noise:
up through the layers as errors, and down as information (Manoel et al.; Aubin et al.). The measurements enter only by
the precision with which they show x. So the network is solved once for all precisions, which gives the error at each.
That error says how much one measurement tells, and so how many are needed to sustain that precision. Starting from no
knowledge, message passing gains precision until it needs more measurements than it has.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gcs_analysis.theory.channels import magnitude_information, relu_error, relu_information

# Precisions of x, times its mean squared norm over k. In these units, a small relative squared error is about 1 over
# the precision. The network is solved at the first set; the second reaches beyond any noise that can be asked for.
_SOLVED, _PRECISIONS = np.logspace(-3, 9, 361), np.logspace(-6, 34, 4001)
_TOLERANCE, _MOST_SWEEPS = 1e-6, 2000


class ReluNetwork(NamedTuple):
    """A network of the kind `random`, by its `widths`, whether it ends with a ReLU, and whether it has biases."""

    widths: tuple[int, ...]
    ends_with_relu: bool = True
    bias: bool = False

    @property
    def has_relu(self) -> list[bool]:
        """For each layer."""
        return [True] * (len(self.widths) - 2) + [self.ends_with_relu]

    @property
    def powers(self) -> list[float]:
        """The mean squared norms of the latent, and of each layer's output."""
        powers = [float(self.widths[0])]
        for has_relu in self.has_relu:
            powers.append((powers[-1] + self.bias) / (2 if has_relu else 1))
        return powers


@lru_cache(maxsize=256)
def _relative_errors(network: ReluNetwork) -> ndarray:
    """The squared error of x over its mean squared norm, at each of the `_PRECISIONS`."""
    widths, powers, has_relu = network.widths, network.powers, network.has_relu
    layers = range(len(has_relu))
    # For the latent and each layer's output: the precision with which what lies above shows it, and its squared error.
    shown = [*(np.zeros_like(_SOLVED) for _ in layers), _SOLVED * widths[0] / powers[-1]]
    errors = [np.full_like(_SOLVED, np.inf) for _ in widths]

    def look(layer: int) -> tuple[ndarray, ndarray]:
        """The arguments of the layer's channel. A unit's input has the variance errors[layer] / width."""
        return errors[layer] / (powers[layer] + network.bias), shown[layer + 1] * errors[layer] / widths[layer + 1]

    for _ in range(_MOST_SWEEPS):
        before, errors[0] = errors[-1], widths[0] / (1 + shown[0])
        for layer in layers:
            unknown, precision = look(layer)
            left = relu_error(unknown, precision) if has_relu[layer] else 1 / (1 + precision)
            errors[layer + 1] = errors[layer] * left
        if np.allclose(before, errors[-1], rtol=_TOLERANCE, atol=0):
            break
        for layer in reversed(layers):
            unknown, precision = look(layer)
            information = relu_information(unknown, precision) if has_relu[layer] else precision / (1 + precision)
            shown[layer] = widths[layer + 1] * information / errors[layer]
    # Below the solved precisions the error is constant, and above them its product with the precision is.
    scaled = np.log(errors[-1] / powers[-1] * (1 + _SOLVED))
    relative: ndarray = np.exp(np.interp(np.log(_PRECISIONS), np.log(_SOLVED), scaled)) / (1 + _PRECISIONS)
    return relative


@dataclass(frozen=True)
class Prediction:
    """How the relative squared error falls as m grows.

    Attributes:
        errors: Falling errors.
        needed: For each, the least m with which message passing gets that far.
    """

    errors: ndarray
    needed: ndarray

    def error(self, m: float) -> float:
        """It is 0 where recovery is exact."""
        return float(np.exp(np.interp(np.log(m), np.log(self.needed), np.log(self.errors), right=-np.inf)))

    def least_m(self, error: float) -> float:
        return float(np.exp(np.interp(-np.log(error), -np.log(self.errors), np.log(self.needed))))


@lru_cache(maxsize=256)
def predict(network: ReluNetwork, noise: float = 0, magnitude: bool = False, is_complex: bool = False) -> Prediction:
    """For Gaussian measurements, or their magnitudes. `noise` is the norm of the noise over that of the signal."""
    errors = _relative_errors(network)
    precision = errors / max(noise**2, 1e-100)
    information = magnitude_information(errors, precision, is_complex) if magnitude else precision / (1 + precision)
    # A complex measurement of a real signal counts as two.
    needed = network.widths[0] * _PRECISIONS * errors / (information.clip(min=1e-200) * (1 + is_complex))
    return Prediction(errors, np.maximum.accumulate(needed))
