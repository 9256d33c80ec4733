"""What the kinds that take some rows of a basis have in common."""

from typing import ClassVar

import numpy as np

from gcs_ray.contracts.prior import PriorInfo
from gcs_ray.measurements.linear import IsotropicMeasurement
from gcs_ray.options.array_inputs import ArrayInput
from gcs_ray.runtime.errors import InputError


class RowsMeasurement(IsotropicMeasurement):
    """Takes m rows of a basis at random, or the rows that `mask` marks."""

    # Revision 1 set `snr_db` against |A x| for a mask and for inpainting.
    revision: ClassVar[int] = 2
    can_be_padded: ClassVar[bool] = True

    mask: ArrayInput | None = None

    @property
    def is_random(self) -> bool:
        return self.mask is None

    def masked_rows(self, info: PriorInfo) -> np.ndarray:
        """The numbers of the rows that `mask` marks."""
        raise NotImplementedError

    def fixed_m(self, info: PriorInfo) -> int | None:
        return len(self.masked_rows(info)) if self.mask else None

    def check(self, info: PriorInfo, largest_m: int) -> None:
        if largest_m > info.n and not self.mask:
            raise InputError(f"m = {largest_m} is more than the n = {info.n} rows that there are to choose from")
