"""The mean of each block of an image: super-resolution."""

from pydantic import PositiveInt

from gcs_ray.core.errors import InputError
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import PriorInfo
from gcs_ray.measurements._linear import LinearMeasurement
from gcs_ray.operators.matrices import Downsample


class DownsampleMeasurement(LinearMeasurement):
    factor: PositiveInt = 2

    def operator(self, info: PriorInfo) -> Operator:
        if len(info.shape) < 2 or any(side % self.factor for side in info.shape[-2:]):
            raise InputError(f"factor = {self.factor} must divide the height and width of an image, not {info.shape}")
        return Downsample(info.domain, self.factor)
