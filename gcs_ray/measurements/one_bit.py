"""y = sign(A x + xi + tau), with A ~ N(0, 1), xi ~ N(0, noise^2), tau ~ U[-lam, lam] and lam = dither |x|.

The signal is fitted to (lam / m) A'y. The signs depend only on A's component along x, so the rest of A'y is N(0, m)
in each other direction. Drawing that directly has the same law, and costs m + n draws in place of m n.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

from pydantic import PositiveFloat

from gcs_ray.core.batches import squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior
from gcs_ray.core.problem import Fit
from gcs_ray.operators.matrices import Identity

if TYPE_CHECKING:
    from torch import Tensor


class OneBitMeasurement(Measurement):
    can_be_padded: ClassVar[bool] = True

    dither: PositiveFloat = 3.0

    @property
    def is_noisy(self) -> bool:
        return True

    def measure(self, prior: Prior, x: Tensor, m: int, keys: Keys) -> Fit:
        norm = squared_norms(x).sqrt()[:, None]
        unit, limit = x / norm.where(norm > 0, 1.0), self.dither * norm
        along = keys.split("operator").normal(m)
        thresholds = limit * (2 * keys.split("dither").uniform(m) - 1)
        signs = (norm * along + self.noise * keys.split("noise").normal(m) + thresholds).sign()
        across = keys.split("operator").normal(prior.n, draw=1) * math.sqrt(m)
        back_projection = across + ((signs * along).sum(-1) - (across * unit).sum(-1))[:, None] * unit
        # Each entry is off by about lam / sqrt(m), but not by Gaussian noise alone.
        error_norm = limit[:, 0] * math.sqrt(prior.n / m)
        return Fit(Identity(prior.info.domain), limit / m * back_projection, noise=error_norm, noise_only=False)
