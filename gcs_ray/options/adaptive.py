"""The spec's `[adaptive]` table."""

from pydantic import Field

from gcs_ray.storage.scores import SuccessRule


class Adaptive(SuccessRule):
    """The spec's `[adaptive]` table, which spends trials where they locate each curve's transition.

    The transition is the m at which a curve's success rate reaches `level`. Trials are added in rounds until it is
    known to `precision`. The spec's `trials` becomes the most that any cell gets. A sweep cannot be both adaptive and
    tuned.

    Examples:
        >>> from gcs_analysis import Adaptive
        >>> Adaptive(precision=2).level
        0.5
    """

    precision: float = Field(gt=0, allow_inf_nan=False)
    """How well to locate the transition: half the width of its 95% interval, in measurements."""
    level: float = Field(default=0.5, gt=0, lt=1)
    """The success rate that defines the transition."""
    start: int = Field(default=3, ge=1)
    """The number of trials that every cell gets in the first round."""
