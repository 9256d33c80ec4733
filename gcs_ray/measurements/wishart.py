"""The spiked Wishart model: Y = u x' + s Z with m rows and s = noise |x|. M = Y'Y / m - s^2 I is applied through Y."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

from pydantic import NonNegativeFloat

from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.measurements._spike import Spike

if TYPE_CHECKING:
    from torch import Tensor


class WishartMeasurement(Measurement):
    is_fit: ClassVar[bool] = False
    hides_sign: ClassVar[bool] = True
    can_be_padded: ClassVar[bool] = True

    noise: NonNegativeFloat = 1.0

    @property
    def is_noisy(self) -> bool:
        return True

    def trial_bytes(self, info: PriorInfo, m: int) -> int:
        return 8 * m * info.n

    def measure(self, prior: Prior, x: Tensor, m: int, keys: Keys) -> Spike:
        n, norm = prior.n, x.norm(dim=1)
        deviation = self.noise * norm
        data = keys.split("noise").normal(m, n).mul_(deviation[:, None, None] / math.sqrt(m))
        data.baddbmm_(keys.split("operator").normal(m, 1) / math.sqrt(m), x[:, None])
        narrow = data if m < n else data.mT
        gram = sum((band @ narrow.mT).square().sum((1, 2)) for band in narrow.split(256, 1))
        frobenius = gram - 2 * deviation**2 * data.flatten(1).norm(dim=1) ** 2 + n * deviation**4
        return Spike(data, frobenius, norm, torch.full_like(norm, self.noise), deviation**2)
