"""What the solvers that need no network have in common."""

from gcs_ray.core.errors import InputError
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.prior import PriorInfo, Role
from gcs_ray.core.solver import Solver


class Baseline(Solver):
    """A solver of linear problems that uses only the form of the prior's signals."""

    @property
    def prior_role(self) -> Role:
        return "none"

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        if not measurement.is_linear:
            raise InputError(f"it needs linear measurements, which those of kind = {measurement.kind!r} are not")
