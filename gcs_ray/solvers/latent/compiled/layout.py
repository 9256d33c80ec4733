"""Lay a fully connected network out as the flat arrays that the kernels read, and allocate their working memory."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent.compiled import layers as codes
from gcs_ray.solvers.latent.compiled.gradients import ANCHOR_LOSS, SAVINGS, WATCHED, GradientCache
from gcs_ray.solvers.latent.compiled.layers import ACTIVE, COLUMNS, LINEAR, OFFSET, OWN, SIZE, WIDTH, width_for
from gcs_ray.solvers.latent.compiled.normal_equations import Equations
from gcs_ray.solvers.latent.compiled.passes import Float32, Network
from gcs_ray.solvers.latent.compiled.simd import LANES
from gcs_ray.solvers.latent.compiled.tracking import MOST_FLIPS, Model

_ACTIVATIONS = {
    "linear": LINEAR,
    "relu": codes.RELU,
    "leaky_relu": codes.LEAKY,
    "sigmoid": codes.SIGMOID,
    "tanh": codes.TANH,
    "softplus": codes.SOFTPLUS,
}


def padded(size: int, lanes: int = LANES) -> int:
    """`size`, rounded up to a multiple of `lanes`."""
    return -(-size // lanes) * lanes


def aligned(*shape: int, dtype: type = np.float64, make: Any = np.empty) -> np.ndarray:
    """An array that starts on a cache line, so that no SIMD load straddles two. A load may run on past its end."""
    count, size = math.prod(shape), np.dtype(dtype).itemsize
    whole: np.ndarray = make(count + 4 * LANES, dtype)
    start = -whole.__array_interface__["data"][0] % 64 // size
    return whole[start : start + count].reshape(shape)


zeros = partial(aligned, make=np.zeros)


def layer_row(offset: int, size: int, activation: int) -> list[int]:
    """A row of a table of layers, with all its units active."""
    return [offset, size, width_for(size), activation, size] + [0] * (COLUMNS - ACTIVE - 1)


@dataclass(frozen=True)
class Layout:
    """A decoder's weights as the kernels read them.

    Attributes:
        layers: A `layer_row` for each layer.
        weights: All layers, transposed and flat. A bias is one more row.
        stride: How far apart the networks lie in `weights`, where each trial has its own; otherwise 0.
        inputs: k, or k + 1 if there are biases.
        last: The last layer alone, as a matrix with n columns, for folding an operator into.
        leak: The slope of a leaky ReLU below zero.
    """

    layers: list[list[int]]
    weights: np.ndarray
    stride: int
    inputs: int
    last: Tensor
    leak: float


def lay_out(decoder: Decoder) -> Layout:
    """If any layer has a bias, the latent and each hidden layer get one more unit, whose pre-activation is always 1."""
    stack, widths = decoder.layers, decoder.widths
    constant, depth = int(any(bias is not None for bias in stack.biases)), len(stack.weights)
    sizes = [width + constant for width in widths[:-1]] + [widths[-1]]
    offsets = np.cumsum([0] + [sizes[i] * width_for(sizes[i + 1]) for i in range(depth)])
    weights, layers = aligned(len(stack.weights[0]) if decoder.is_stacked else 1, offsets[-1]), []
    constant_input = 1.0  # The constant unit's output, which is not 1 after a smooth activation.
    for i, (weight, bias, name) in enumerate(stack.layers()):
        block = torch.from_numpy(weights[:, offsets[i] : offsets[i + 1]]).view(len(weights), sizes[i], -1)
        fan_out, fan_in = weight.shape[-2:]
        block[:, :fan_in, :fan_out] = weight.mT
        block[..., fan_out:] = block[:, fan_in:] = 0
        if bias is not None:
            block[:, -1, :fan_out] = bias / constant_input
        if constant and i + 1 < depth:
            block[:, -1, fan_out] = 1 / constant_input
            constant_input = float(stack.activate(name, torch.ones((), dtype=torch.float64, device="cpu")))
        layers.append(layer_row(offsets[i], sizes[i + 1], _ACTIVATIONS[name]))
    stride = int(offsets[-1]) * decoder.is_stacked
    return Layout(layers, weights.reshape(-1), stride, sizes[0], block[0, :, : sizes[-1]], stack.leak)


def with_constant(latents: Tensor, inputs: int) -> np.ndarray:
    """A copy of the latents as the network's inputs. A network with biases has one more, which is always 1."""
    values = np.ones((len(latents), inputs))
    values[:, : latents.shape[1]] = latents.numpy(force=True)
    return values


def _table(layout: Layout, layers: list[list[int]]) -> tuple[np.ndarray, int]:
    """The table of these `layers`, and a length that suits a list of any one's units, or its values."""
    # One entry is spare, because a list of units is written one place past its end before its length is known.
    return np.array(layers, dtype=np.intp), padded(max(layout.inputs, *(row[WIDTH] for row in layers)) + 1, 2 * LANES)


def new_network(layout: Layout, layers: list[list[int]]) -> Network:
    """With these `layers` after its input: the decoder's, perhaps ending in an operator."""
    table, widest = _table(layout, [layer_row(0, layout.inputs, LINEAR), *layers])
    values, slopes, variances = zeros(3, len(table), widest)
    active = np.tile(np.arange(widest), (len(table), 1))
    return Network(table, layout.weights, values, slopes, variances, active, layout.leak)


def _float32_weights(decoder: Decoder, end: int | None) -> np.ndarray:
    doubles = decoder.remember(lay_out).weights[:end]
    singles = aligned(len(doubles), dtype=np.float32)
    singles[:] = doubles
    return singles


def new_float32(decoder: Decoder, network: Network, k: int) -> Float32:
    (depth, widest), directions = network.values.shape, padded(k, 2 * LANES)
    has_operator = network.layers[-1, OFFSET] == OWN
    shape = (network.layers[-1, SIZE], padded(network.layers[-2, SIZE], 2 * LANES)) if has_operator else (0, 0)
    jacobians = zeros(depth + 1, widest, directions, dtype=np.float32)
    jacobians[0, range(k), range(k)] = 1
    operators = zeros(*shape, dtype=np.float32), zeros(*shape)
    # A last layer that is folded into the operator is not needed.
    layers = decoder.remember(lay_out).layers
    end = layers[-1][OFFSET] if has_operator and depth == len(layers) + 1 else None
    return Float32(decoder.remember(_float32_weights, end), *operators, jacobians[:-1], jacobians[-1])


def new_equations(network: Network, k: int) -> Equations:
    curvature, factor, inverse = zeros(3, k + 1, padded(k))
    jacobian, root = aligned(network.layers[-1, SIZE], padded(k)), zeros(k, padded(k, 2 * LANES), dtype=np.float32)
    return Equations(jacobian, curvature[:k], factor, inverse, root, aligned(padded(k)), np.arange(k + 1))


def new_model(layout: Layout, layers: list[list[int]], own: np.ndarray) -> Model:
    """With these `layers`: the decoder's, perhaps ending in an operator whose weights will be in `own`."""
    (table, widest), depth, first_size = _table(layout, layers), len(layers), layers[0][SIZE]
    return Model(
        layers=table,
        weights=layout.weights,
        own=own,
        jacobians=aligned(depth, layout.inputs * widest),
        values=aligned(depth, widest),
        slopes=aligned(depth, widest),
        units=np.empty((2 * depth, widest), dtype=np.intp),
        ramp=np.arange(max(widest, MOST_FLIPS)),
        scratch=aligned(4, max(layout.inputs, depth, MOST_FLIPS) * widest),
        effects=aligned(first_size * layers[2][WIDTH] if depth > 2 else 1),
        effect_times=np.empty(first_size + 1, dtype=np.intp),
        journal=np.empty(32 * widest, dtype=np.intp),
        no_blur=np.zeros(widest),
        leak=layout.leak,
    )


def new_gradient_cache(layout: Layout, model: Model, k: int) -> GradientCache:
    vectors = aligned(SAVINGS + 1, padded(max(layout.inputs, WATCHED, len(model.layers))))
    return GradientCache(np.zeros(ANCHOR_LOSS + 1), vectors, zeros(k, padded(k)), aligned(layout.inputs * WATCHED))
