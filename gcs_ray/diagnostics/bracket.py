"""The coherence of a network lies between that of any sampled span and that of its last layer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gcs_ray.diagnostics.arguments import require_count, require_stack, stream
from gcs_ray.diagnostics.coherence import coherence_floor, range_basis, row_coherences
from gcs_ray.diagnostics.spans import pair_spans, span_count
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.priors.networks.decoder import Decoder, prepare
from gcs_ray.priors.networks.mlp import MLP, random_decoder


@dataclass(frozen=True)
class LayerCoherence:
    """Equation 2 for a last layer, and the least that any layer of its rank could have."""

    value: float
    floor: float
    rank: int


@dataclass(frozen=True)
class CoherenceBracket:
    """`lower` is the largest coherence over `pairs` sampled spans, reached at this `row` of the basis.

    `upper` is None unless the decoder is fully connected with a linear end; `lower` is then the only figure
    there is, and an estimate. `floor` is the least coherence that a span of the sampled dimension could have.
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
    """Bracket the coherence in Theorem II.1. `pairs` defaults to 200, and fewer for large decoders."""
    decoder = prepare(decoder)
    transform = as_basis(basis, decoder.shape)
    pairs = span_count(decoder, "pairs", pairs, 200)
    is_complex = transform.is_complex or decoder.is_complex
    by_row, dimension = torch.zeros(decoder.n, dtype=torch.float64, device=decoder.device), 0
    for columns in pair_spans(decoder, pairs, stream(seed)):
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
    """The bracket for Theorem III.2: the same inner layers under a Gaussian last layer of n rows.

    A Gaussian layer looks alike in every real basis, so none is asked for; `is_complex` selects the DFT.
    """
    decoder = prepare(decoder)
    stack = require_stack(decoder, "the typical coherence")
    n = decoder.n if n is None else n
    require_count("n", n)
    last = random_decoder([stack.widths[-2], n], seed=stream(seed, n)).weights[0]
    network = MLP([*list(stack.weights)[:-1], last], [*list(stack.biases)[:-1], None])
    return coherence_bracket(network, "dft" if is_complex else "pixel", pairs=pairs, seed=seed)
