"""A sampling pattern adapted to a network (Berk et al., arXiv 2310.04984), as arrays to export."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.diagnostics.arguments import require_count
from gcs_ray.diagnostics.coherence import local_coherences
from gcs_ray.operators import sampling
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.priors.networks.decoder import Decoder, prepare


@dataclass(frozen=True)
class SamplingPattern:
    """`local_coherences`, `probabilities` and the boolean `mask` have the signal's shape.

    `rows` are the m flat indices, drawn with replacement, so the mask can hold fewer than m. `weights` are
    the factors 1 / sqrt(n p) on their residuals.
    """

    local_coherences: np.ndarray
    probabilities: np.ndarray
    mask: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


def adapted_pattern(
    decoder: nn.Module | Decoder,
    m: int,
    basis: str | Tensor | Basis = "dct",
    *,
    pairs: int = 2000,
    seed: int = 0,
) -> SamplingPattern:
    """Draw m rows with probabilities proportional to the squared local coherences."""
    require_count("m", m)
    decoder = prepare(decoder)
    transform = as_basis(basis, decoder.shape)
    local = local_coherences(decoder, transform, pairs=pairs, seed=seed)
    if not local.sum() > 0:
        raise InputError("the decoder's output holds NaN or does not change with its latent")
    drawn, weights = sampling.adapted_rows(m, Keys.of(seed, m), torch.from_numpy(local))
    rows = drawn[0].numpy()
    local, mask = local.reshape(decoder.shape), np.isin(np.arange(decoder.n), rows).reshape(decoder.shape)
    return SamplingPattern(local, local**2 / np.square(local).sum(), mask, rows, weights[0].numpy())
