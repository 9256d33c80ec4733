"""The coherence of a network lies between that of any sampled span and that of its last layer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gcs_ray.diagnostics.arguments import require_count, require_relu_stack
from gcs_ray.diagnostics.coherence import coherence_floor, range_basis, row_coherences
from gcs_ray.diagnostics.samples import random_stream
from gcs_ray.diagnostics.spans import pair_spans, span_count
from gcs_ray.models.decoder import Decoder, prepare
from gcs_ray.models.mlp import MLP, random_decoder
from gcs_ray.operators.bases import Basis, as_basis


@dataclass(frozen=True)
class LayerCoherence:
    """The coherence of the range of a decoder's last layer (Berk et al., equation 2).

    Attributes:
        value: The coherence.
        floor: The least coherence that any layer of this rank could have.
        rank: The rank of the layer.

    Examples:
        The columns of this layer are two of eight pixels.

        >>> import torch
        >>> from gcs_ray import MLP, diagnostics
        >>> diagnostics.coherence_bracket(MLP([torch.eye(8, 2)]), "pixel", pairs=1).last_layer
        LayerCoherence(value=1.0, floor=0.5, rank=2)
    """

    value: float
    floor: float
    rank: int


@dataclass(frozen=True)
class CoherenceBracket:
    """A lower and an upper bound on the coherence of a network.

    Attributes:
        lower: The largest coherence among the sampled subspaces. Each is the span of the Jacobians at two latents.
        upper: The coherence of the last layer, if the decoder is fully connected with a linear end. Otherwise it is
            None, and `lower` is an estimate.
        floor: The least coherence that any subspace as large as the sampled ones could have.
        row: The row of the basis at which `lower` was reached.
        pairs: How many pairs of latents were sampled.
        last_layer: The coherence of the last layer, whatever the end; None if the decoder is not fully connected.

    Examples:
        >>> from gcs_ray import diagnostics, random_decoder
        >>> bracket = diagnostics.coherence_bracket(random_decoder([2, 16, 64], final="linear"), pairs=10)
        >>> bracket.floor < bracket.lower < bracket.upper < 1
        True
    """

    lower: float
    upper: float | None
    floor: float
    row: int
    pairs: int
    last_layer: LayerCoherence | None


def coherence_bracket(
    decoder: nn.Module | Decoder,
    basis: str | Tensor | Basis = "dct",
    *,
    pairs: int | None = None,
    seed: int = 0,
) -> CoherenceBracket:
    """Bound a network's coherence, the alpha in Theorem II.1 of Berk et al., from below and from above.

    Args:
        decoder: A torch module from latents to signals, or the result of `gcs_ray.prepare`.
        basis: The orthonormal basis U: a name such as `"dct"` or `"dft-2d"`, or a unitary matrix (n, n).
        pairs: How many pairs of latents to sample for the lower bound. By default 200, and fewer for a large decoder.
        seed: The seed of the latents.

    Returns:
        The two bounds. Only a fully connected decoder with a linear end has an upper one.

    Raises:
        InputError: If the basis does not fit the signals, or the decoder's Jacobian cannot be computed.

    Examples:
        The range of a linear decoder is one subspace, so the bounds meet. Against the Hadamard basis, two of eight
        pixels have the coherence sqrt(2 / 8).

        >>> import torch
        >>> from gcs_ray import MLP, diagnostics
        >>> bracket = diagnostics.coherence_bracket(MLP([torch.eye(8, 2)]), "hadamard", pairs=1)
        >>> round(bracket.lower, 6), round(bracket.upper, 6)
        (0.5, 0.5)
    """
    decoder = prepare(decoder)
    transform = as_basis(basis, decoder.shape)
    pairs = span_count(decoder, "pairs", pairs, 200)
    is_complex = transform.is_complex or decoder.is_complex
    by_row, dimension = torch.zeros(decoder.n, dtype=torch.float64, device=decoder.device), 0
    for columns in pair_spans(decoder, pairs, random_stream(seed)):
        by_row = by_row.maximum(row_coherences(columns, transform))
        dimension = max(dimension, columns.shape[1])

    upper, last_layer = None, None
    if isinstance(decoder.module, MLP):
        columns = range_basis(decoder.module.weights[-1])
        value, rank = float(row_coherences(columns, transform).max()), columns.shape[1]
        last_layer = LayerCoherence(value, coherence_floor(rank, decoder.n, is_complex), rank)
        upper = value if decoder.module.final == "linear" else None
    floor = coherence_floor(dimension, decoder.n, is_complex)
    return CoherenceBracket(float(by_row.max()), upper, floor, int(by_row.argmax()), pairs, last_layer)


def typical_coherence(
    decoder: nn.Module | Decoder,
    n: int | None = None,
    *,
    is_complex: bool = False,
    pairs: int = 20,
    seed: int = 0,
) -> CoherenceBracket:
    """Bound the coherence that a network would have with a Gaussian last layer (Berk et al., Theorem III.2).

    The inner layers are kept, and the end is linear. A Gaussian layer has the same distribution in every real basis,
    so no basis is asked for.

    Args:
        decoder: A fully connected ReLU network, as a torch module or the result of `gcs_ray.prepare`.
        n: The number of rows of the new last layer. By default, the size of the decoder's signals.
        is_complex: Whether to measure against the DFT in place of a real basis.
        pairs: How many pairs of latents to sample for the lower bound.
        seed: The seed of the last layer and of the latents.

    Returns:
        A lower and an upper bound.

    Examples:
        The coherence falls as the last layer grows.

        >>> from gcs_ray import diagnostics, random_decoder
        >>> decoder = random_decoder([2, 8, 32])
        >>> diagnostics.typical_coherence(decoder, 1000).upper < diagnostics.typical_coherence(decoder, 32).lower
        True
    """
    decoder = prepare(decoder)
    stack = require_relu_stack(decoder, "the typical coherence")
    n = decoder.n if n is None else n
    require_count("n", n)
    last = random_decoder([stack.widths[-2], n], seed=random_stream(seed, n)).weights[0]
    network = MLP([*list(stack.weights)[:-1], last], [*list(stack.biases)[:-1], None])
    return coherence_bracket(network, "dft" if is_complex else "pixel", pairs=pairs, seed=seed)
