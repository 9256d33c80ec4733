"""The measurement `gaussian`."""

from typing import ClassVar

from gcs_ray.core.draws import Keys
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.measurements._linear import IsotropicMeasurement
from gcs_ray.operators import sampling


class GaussianMeasurement(IsotropicMeasurement):
    """b = A x + e, for an m by n matrix A of independent Gaussian entries with variance 1 / m.

    Each trial draws its own matrix.
    """

    can_be_padded: ClassVar[bool] = True

    complex: bool = False
    """Whether A is complex. The real and imaginary parts of an entry then share its variance."""

    def default_label(self) -> str:
        return f"complex-{self.kind}" if self.complex else self.kind

    def trial_bytes(self, info: PriorInfo, m: int) -> int:
        return 8 * (1 + self.complex) * m * info.n

    def draw_operator(self, prior: Prior, m: int, keys: Keys) -> Operator:
        return sampling.gaussian(prior.info.domain, m, keys, self.complex)
