"""Some entries of the signal as they are, unscaled."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.measurements._rows import RowsMeasurement
from gcs_ray.operators import sampling
from gcs_ray.operators.bases import basis_for
from gcs_ray.operators.masks import mask_rows
from gcs_ray.operators.rows import rows_of

if TYPE_CHECKING:
    from torch import Tensor


class InpaintMeasurement(RowsMeasurement):
    def masked_rows(self, info: PriorInfo) -> np.ndarray:
        assert self.mask
        return mask_rows(self.mask.value, info.shape)

    def operator(self, info: PriorInfo) -> Operator:
        return rows_of(basis_for("pixel", info.domain), torch.from_numpy(self.masked_rows(info)), 1.0)

    def draw_operator(self, prior: Prior, m: int, keys: Keys) -> Operator:
        return sampling.uniform(basis_for("pixel", prior.info.domain), m, keys, scale=1.0)

    def reference_norm(self, operator: Operator, x: Tensor, image: Tensor, m: int) -> Tensor:
        return super().reference_norm(operator, x, image, m) * math.sqrt(m / x.shape[1])
