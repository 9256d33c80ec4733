"""The spec's `[adaptive]` table."""

from pydantic import Field

from gcs_ray.core.scores import SuccessRule


class Adaptive(SuccessRule):
    """Add trials to each curve until the m at which its success rate reaches `level` is known to `precision`.

    `precision` is half the width of that m's 95% interval, in measurements. Every
    cell gets `start` trials, and none more than the spec's `trials`.
    """

    precision: float = Field(gt=0, allow_inf_nan=False)
    level: float = Field(default=0.5, gt=0, lt=1)
    start: int = Field(default=3, ge=1)
