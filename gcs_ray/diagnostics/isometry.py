"""How far an operator is from an isometry on a network's range: Gen-RIP and the RRIC.

On a subspace with orthonormal basis Q the singular values of A Q give the answer exactly. Only some of the
subspaces are visited, so every figure here is a lower bound.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from gcs_ray.core.errors import InputError
from gcs_ray.core.operator import Operator
from gcs_ray.diagnostics.arguments import as_operator, measure, require_count, stream
from gcs_ray.diagnostics.ascent import Deviation, ascend
from gcs_ray.diagnostics.coherence import batch_size
from gcs_ray.diagnostics.spans import draw_latents, generate, pair_spans, region_spans, span_count
from gcs_ray.priors.networks.decoder import Decoder, prepare

SPANS = 20
CLIMBERS = 8


def _squared_gains(operator: Operator, spans: Iterable[Tensor]) -> Tensor:
    """The squared singular values of A on each span. Coefficients are real, even if the rows are complex."""
    gains = []
    for columns in spans:
        if columns.numel():
            parts = columns.T.split(batch_size(len(columns)))
            image = torch.cat([measure(operator, part.contiguous()) for part in parts])
            gains.append(torch.linalg.eigvalsh((image.conj() @ image.T).real).clamp(min=0))
    if not gains:
        raise InputError("the decoder's output does not change with its latent")
    return torch.cat(gains)


def norm_distortion(operator: Operator, spans: Iterable[Tensor]) -> float:
    """The largest ||A x| - 1| over unit x in any of the spans."""
    return float((_squared_gains(operator, spans).sqrt() - 1).abs().max())


def product_distortion(operator: Operator, spans: Iterable[Tensor]) -> float:
    """The largest |<A u, A v> - <u, v>| over unit u and v in one of the spans."""
    return float((_squared_gains(operator, spans) - 1).abs().max())


def gen_rip(
    decoder: nn.Module | Decoder,
    operator: Operator | Tensor,
    *,
    differences: bool = True,
    spans: int | None = None,
    seed: int = 0,
) -> float:
    """The observed delta of Corollary II.3, or with `differences=False` of Theorem II.2, as in Remark II.5.

    At 1 or more the operator may erase a direction. `spans` defaults to 20, and fewer for large decoders.
    """
    decoder = prepare(decoder)
    sample = pair_spans if differences else region_spans
    count = span_count(decoder, "spans", spans, SPANS)
    return norm_distortion(as_operator(operator, decoder), sample(decoder, count, stream(seed)))


def ascended_rric(decoder: Decoder, operator: Operator, steps: int, rng: np.random.Generator) -> float:
    """Definition 6.2 itself, climbed over its four latents."""

    def distortion(latents: Tensor, _: float = 0.0) -> Tensor:
        signals = generate(decoder, latents.flatten(0, 1))
        # Rows 0 and 1 of each four give one difference, rows 2 and 3 the other.
        differences = normalize(signals[0::2] - signals[1::2], eps=1e-300)
        image = measure(operator, differences)
        before, after = ((rows[0::2].conj() * rows[1::2]).real.sum(1) for rows in (differences, image))
        return (after - before).abs()

    climbers = max(1, min(CLIMBERS, batch_size(decoder.n) // 4))
    start = draw_latents(decoder, rng, climbers, 4)
    return float(distortion(ascend(distortion, start, steps)).max())


def rric_deviation(
    decoder: nn.Module | Decoder,
    operator: Operator | Tensor,
    *,
    spans: int | None = None,
    steps: int = 100,
    seed: int = 0,
) -> Deviation:
    """Lower bounds on the least epsilon for which the operator meets the RRIC (Definition 6.2).

    The sampled figure uses one region at a time: every vector in its span is a true difference of signals,
    which is not so for the span of two.
    """
    require_count("steps", steps, least=0)
    decoder = prepare(decoder)
    operator = as_operator(operator, decoder)
    rng = stream(seed)
    sampled = product_distortion(operator, region_spans(decoder, span_count(decoder, "spans", spans, SPANS), rng))
    return Deviation(sampled, max(sampled, ascended_rric(decoder, operator, steps, rng)) if steps else sampled)
