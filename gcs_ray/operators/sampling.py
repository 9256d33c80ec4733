"""Random operators, one for each trial, each with E A*A = I."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.operators.bases import Basis
from gcs_ray.operators.matrices import Dense
from gcs_ray.operators.rows import rows_of

if TYPE_CHECKING:
    from torch import Tensor


def gaussian(domain: Domain, m: int, keys: Keys, is_complex: bool = False) -> Dense:
    """Entries of variance 1 / m."""
    return Dense(domain, keys.normal(m, domain.n, is_complex=is_complex).mul_(1 / math.sqrt(m)))


def uniform(basis: Basis, m: int, keys: Keys, scale: float | None = None) -> Operator:
    """Exactly m distinct rows, times sqrt(n / m) or `scale`: the experiments of Berk et al."""
    return rows_of(basis, keys.subset(m, of=basis.n), scale or math.sqrt(basis.n / m))


def bernoulli(basis: Basis, m: int, keys: Keys) -> Operator:
    """Each row with probability m / n, times sqrt(n / m): their Definition I.1. Zero rows pad the batch."""
    kept, rows = (keys.uniform(basis.n) < m / basis.n).sort(dim=-1, descending=True, stable=True)
    longest = max(1, int(kept.sum(-1).max()))
    return rows_of(basis, rows[:, :longest].contiguous(), kept[:, :longest].double() * math.sqrt(basis.n / m))


def adapted_rows(m: int, keys: Keys, local_coherences: Tensor) -> tuple[Tensor, Tensor]:
    """m rows (B, m) with replacement, with probabilities p_j proportional to the squared local coherences.

    Also returns 1 / sqrt(n p_j) for each: the weights that make the operator isotropic in the loss.
    """
    n, probability = len(local_coherences), local_coherences.square() / local_coherences.square().sum()
    rows = torch.searchsorted(probability.cumsum(0), keys.uniform(m)).clamp(max=n - 1).sort(-1).values
    return rows, (n * probability).rsqrt()[rows]
