"""Lay a fully connected network out as the flat arrays that the kernels read, and allocate their working memory."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent.compiled import tracking
from gcs_ray.solvers.latent.compiled.float32 import Float32Model
from gcs_ray.solvers.latent.compiled.gradients import ANCHOR_LOSS, SAVINGS, WATCHED, GradientCache
from gcs_ray.solvers.latent.compiled.simd import LANES
from gcs_ray.solvers.latent.compiled.tracking import ACTIVATION, CURRENT, OFFSET, SIZE, WIDTH, Model, width_for

_ACTIVATIONS = {
    "linear": tracking.LINEAR,
    "relu": tracking.RELU,
    "leaky_relu": tracking.LEAKY,
    "sigmoid": tracking.SIGMOID,
    "tanh": tracking.TANH,
    "softplus": tracking.SOFTPLUS,
}


def padded(size: int, lanes: int = LANES) -> int:
    """`size`, rounded up to a multiple of `lanes`."""
    return -(-size // lanes) * lanes


def aligned(*shape: int, dtype: torch.dtype = torch.float64) -> np.ndarray:
    """An uninitialised array that starts on a cache line, as torch's do, so that no SIMD load straddles two lines."""
    return torch.empty(shape, dtype=dtype, device="cpu").numpy()


def layer_row(offset: int, size: int, activation: int) -> list[int]:
    """A row of `Model.layers`. Its columns after ACTIVATION are working state."""
    return [offset, size, width_for(size), activation] + [0] * (CURRENT - ACTIVATION)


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


def new_model(network: Layout, layers: list[list[int]], own: np.ndarray) -> Model:
    """A `Model` with these `layers`: the network's, perhaps ending in an operator whose weights will be in `own`."""
    table, depth, first_size = np.array(layers, dtype=np.intp), len(layers), layers[0][SIZE]
    # One entry is spare, because a list of units is written one place past its end before its length is known.
    widest = padded(max(int(table[:, WIDTH].max()), network.inputs) + 1, 2 * LANES)
    jacobian_size = network.inputs * widest
    units = np.empty((2 * depth + 2, widest), dtype=np.intp)
    units[-1] = np.arange(widest)
    return Model(
        layers=table,
        weights=network.weights,
        own=own,
        jacobians=aligned(depth, jacobian_size),
        values=aligned(depth, widest),
        slopes=aligned(depth, widest),
        units=units,
        scratch=aligned(4, max(jacobian_size, depth * widest)),
        effects=aligned(first_size * layers[2][WIDTH] if depth > 2 else 1),
        effect_times=np.empty(first_size + 1, dtype=np.intp),
        journal=np.empty(32 * widest, dtype=np.intp),
        variances=np.zeros((depth, widest)),
        leak=network.leak,
    )


def _float32_weights(decoder: Decoder) -> tuple[np.ndarray, np.ndarray]:
    """The `weights` and `offsets` of a `Float32Model`."""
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


def new_float32_model(decoder: Decoder, model: Model, own_shape: tuple[int, int], is_needed: bool) -> Float32Model:
    """`own_shape` is that of the operator's layer. Unless it `is_needed`, each array is a placeholder of one entry."""

    def array(*shape: int) -> np.ndarray:
        return aligned(*(shape if is_needed else [1] * len(shape)), dtype=torch.float32)

    weights, offsets = decoder.remember(_float32_weights) if is_needed else (array(1), np.zeros(1, np.int64))
    own = array(own_shape[0] * padded(own_shape[1], 2 * LANES))
    return Float32Model(weights, offsets.copy(), own, array(*model.jacobians.shape), array(2, model.jacobians.shape[1]))


def new_curvature(k: int) -> np.ndarray:
    """A flat k x k matrix, whose rows are filled up with zeros to whole SIMD vectors."""
    curvature = aligned(k * padded(k))
    curvature.fill(0)
    return curvature


def new_gradient_cache(network: Layout, model: Model, k: int) -> GradientCache:
    vectors = aligned(SAVINGS + 1, padded(max(network.inputs, WATCHED, len(model.layers))))
    return GradientCache(np.zeros(ANCHOR_LOSS + 1), vectors, new_curvature(k), aligned(network.inputs * WATCHED))
