"""Lay a ReLU stack out as the flat arrays that the compiled loops read."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines.compiled.coasting import ANCHOR_LOSS, SAVINGS, WATCHED, Coast
from gcs_ray.solvers.engines.compiled.lanes import LANES
from gcs_ray.solvers.engines.compiled.tracking import CURRENT, LINEAR, RELU, SIGMOID, SIZE, WIDTH, Model

_ACTIVATIONS = {"linear": LINEAR, "relu": RELU, "sigmoid": SIGMOID}


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned(*shape: int) -> np.ndarray:
    """Uninitialised, and starting on a cache line, so that no vector load straddles two."""
    return torch.empty(shape, dtype=torch.float64, device="cpu").numpy()


def layer_row(offset: int, size: int, activation: int) -> list[int]:
    return [offset, size, padded(size), activation] + [0] * (CURRENT - 3)


@dataclass(frozen=True)
class Layout:
    """`last` is the last layer, (inputs, n), with its bias as a row."""

    layers: list[list[int]]
    weights: np.ndarray
    inputs: int
    last: Tensor


def lay_out(decoder: Decoder) -> Layout:
    stack = decoder.stack
    assert stack is not None
    constant, depth = int(any(bias is not None for bias in stack.biases)), len(stack.weights)
    sizes = [width + constant for width in stack.widths[:-1]] + [stack.widths[-1]]
    offsets = np.cumsum([0] + [sizes[i] * padded(sizes[i + 1]) for i in range(depth)])
    weights, layers = aligned(offsets[-1]), []
    for i, (weight, bias) in enumerate(zip(stack.weights, stack.biases, strict=True)):
        block = torch.from_numpy(weights[offsets[i] : offsets[i + 1]]).view(sizes[i], -1)
        fan_out, fan_in = weight.shape
        block[:fan_in, :fan_out] = weight.T
        block[:, fan_out:] = block[fan_in:] = 0
        if bias is not None:
            block[-1, :fan_out] = bias
        if constant and i + 1 < depth:
            block[-1, fan_out] = 1
        layers.append(layer_row(offsets[i], sizes[i + 1], RELU if i + 1 < depth else _ACTIVATIONS[stack.final]))
    return Layout(layers, weights, sizes[0], block[:, : sizes[-1]])


def new_model(network: Layout, layers: list[list[int]], own: np.ndarray) -> Model:
    table = np.array(layers, dtype=np.intp)
    # One spare entry, because lists of units are filled without branches.
    widest = padded(max(int(table[:, WIDTH].max()), network.inputs) + 1)
    depth, area = len(layers), network.inputs * widest
    units = np.empty((2 * depth + 2, widest), dtype=np.intp)
    units[-1] = np.arange(widest)
    state = aligned(depth, area), aligned(depth, widest), aligned(depth, widest)
    echoes = aligned(layers[0][SIZE] * layers[2][WIDTH] if depth > 2 else 1)
    memory = echoes, np.empty(layers[0][SIZE] + 1, dtype=np.intp), np.empty(32 * widest, dtype=np.intp)
    return Model(table, network.weights, own, *state, units, aligned(4, max(area, depth * widest)), *memory)


def new_coast(network: Layout, model: Model, k: int) -> Coast:
    length = padded(max(network.inputs, WATCHED, len(model.layers)))
    curvature = aligned(k * padded(k))
    curvature.fill(0)
    return Coast(np.zeros(ANCHOR_LOSS + 1), aligned(SAVINGS + 1, length), curvature, aligned(network.inputs * WATCHED))
