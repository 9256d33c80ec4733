"""Phase retrieval: b = |A x| + e, for a Gaussian A."""

from typing import ClassVar

from gcs_ray.measurements.gaussian import GaussianMeasurement


class PhaseMeasurement(GaussianMeasurement):
    is_linear: ClassVar[bool] = False
    hides_sign: ClassVar[bool] = True
