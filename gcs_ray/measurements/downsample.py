"""The measurement `downsample`."""

from pydantic import PositiveInt

from gcs_ray.contracts.operator import Operator
from gcs_ray.contracts.prior import PriorInfo
from gcs_ray.measurements.linear import LinearMeasurement
from gcs_ray.operators.matrices import Downsample
from gcs_ray.runtime.errors import InputError


class DownsampleMeasurement(LinearMeasurement):
    """Super-resolution: b holds the mean of each square block of pixels, in every channel.

    It gives n / factor² measurements, whatever the spec's `m`.
    """

    factor: PositiveInt = 2
    """The side of a block, in pixels. It must divide the height and the width."""

    def operator(self, info: PriorInfo) -> Operator:
        if len(info.shape) < 2 or any(side % self.factor for side in info.shape[-2:]):
            raise InputError(f"factor = {self.factor} must divide the height and width of an image, not {info.shape}")
        return Downsample(info.domain, self.factor)
