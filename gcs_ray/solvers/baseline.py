"""What the solvers that need no network have in common."""

from gcs_ray.contracts.measurement import Measurement
from gcs_ray.contracts.prior import PriorInfo, Role
from gcs_ray.contracts.solver import Solver
from gcs_ray.solvers.checks import require_linear


class Baseline(Solver):
    """A solver for linear measurements that uses nothing of the prior but the shape and type of its signals."""

    @property
    def prior_role(self) -> Role:
        return "none"

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        require_linear(measurement)
