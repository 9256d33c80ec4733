"""Lay a fully connected network out as the flat arrays that the compiled loops read."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines.compiled import tracking
from gcs_ray.solvers.engines.compiled.coasting import ANCHOR_LOSS, SAVINGS, WATCHED, Coast
from gcs_ray.solvers.engines.compiled.lanes import LANES
from gcs_ray.solvers.engines.compiled.single import Singles
from gcs_ray.solvers.engines.compiled.tracking import CURRENT, OFFSET, SIZE, WIDTH, Model, width_for

_ACTIVATIONS = {
    "linear": tracking.LINEAR,
    "relu": tracking.RELU,
    "leaky_relu": tracking.LEAKY,
    "sigmoid": tracking.SIGMOID,
    "tanh": tracking.TANH,
    "softplus": tracking.SOFTPLUS,
}


def padded(size: int, lanes: int = LANES) -> int:
    return -(-size // lanes) * lanes


def aligned(*shape: int, dtype: torch.dtype = torch.float64) -> np.ndarray:
    """Uninitialised, and starting on a cache line, so that no vector load straddles two."""
    return torch.empty(shape, dtype=dtype, device="cpu").numpy()


def layer_row(offset: int, size: int, activation: int) -> list[int]:
    return [offset, size, width_for(size), activation] + [0] * (CURRENT - 3)


@dataclass(frozen=True)
class Layout:
    """`last` is the last layer, (inputs, n), with its bias as a row.

    Where each trial has its own network, they lie `stride` apart in `weights`; otherwise that is 0.
    """

    layers: list[list[int]]
    weights: np.ndarray
    stride: int
    inputs: int
    last: Tensor
    leak: float


def lay_out(decoder: Decoder) -> Layout:
    stack, widths = decoder.layers, decoder.widths
    constant, depth = int(any(bias is not None for bias in stack.biases)), len(stack.weights)
    sizes = [width + constant for width in widths[:-1]] + [widths[-1]]
    offsets = np.cumsum([0] + [sizes[i] * width_for(sizes[i + 1]) for i in range(depth)])
    weights, layers, constant_input = aligned(len(stack.weights[0]) if decoder.is_stacked else 1, offsets[-1]), [], 1.0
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


def new_model(network: Layout, layers: list[list[int]], own: np.ndarray) -> Model:
    table = np.array(layers, dtype=np.intp)
    # One spare entry, because lists of units are filled without branches.
    widest = padded(max(int(table[:, WIDTH].max()), network.inputs) + 1, 2 * LANES)
    depth, area = len(layers), network.inputs * widest
    units = np.empty((2 * depth + 2, widest), dtype=np.intp)
    units[-1] = np.arange(widest)
    state = aligned(depth, area), aligned(depth, widest), aligned(depth, widest)
    echoes = aligned(layers[0][SIZE] * layers[2][WIDTH] if depth > 2 else 1)
    memory = echoes, np.empty(layers[0][SIZE] + 1, dtype=np.intp), np.empty(32 * widest, dtype=np.intp)
    scratch, blur = aligned(4, max(area, depth * widest)), np.zeros((depth, widest))
    return Model(table, network.weights, own, *state, units, scratch, *memory, blur, network.leak)


def _single_weights(decoder: Decoder) -> tuple[np.ndarray, np.ndarray]:
    network = decoder.remember(lay_out)
    inputs = [network.inputs, *(layer[SIZE] for layer in network.layers[:-1])]
    sizes = [rows * padded(layer[WIDTH], 2 * LANES) for rows, layer in zip(inputs, network.layers, strict=True)]
    doubles, offsets = network.weights.reshape(-1, network.stride or len(network.weights)), np.cumsum([0, *sizes])
    weights = aligned(len(doubles), offsets[-1], dtype=torch.float32)
    for rows, layer, start, size in zip(inputs, network.layers, offsets, sizes, strict=False):
        block, width = weights[:, start : start + size].reshape(len(weights), rows, -1), layer[WIDTH]
        source = doubles[:, layer[OFFSET] : layer[OFFSET] + rows * width]
        block[..., :width], block[..., width:] = source.reshape(len(weights), rows, -1), 0
    return weights.reshape(-1), offsets


def new_singles(decoder: Decoder, model: Model, own_shape: tuple[int, int], are_needed: bool) -> Singles:
    def array(*shape: int) -> np.ndarray:
        return aligned(*(shape if are_needed else [1] * len(shape)), dtype=torch.float32)

    weights, offsets = decoder.remember(_single_weights) if are_needed else (array(1), np.zeros(1, np.int64))
    own = array(own_shape[0] * padded(own_shape[1], 2 * LANES))
    return Singles(weights, offsets.copy(), own, array(*model.jacobians.shape), array(2, model.jacobians.shape[1]))


def new_coast(network: Layout, model: Model, k: int) -> Coast:
    length = padded(max(network.inputs, WATCHED, len(model.layers)))
    curvature = aligned(k * padded(k))
    curvature.fill(0)
    return Coast(np.zeros(ANCHOR_LOSS + 1), aligned(SAVINGS + 1, length), curvature, aligned(network.inputs * WATCHED))
