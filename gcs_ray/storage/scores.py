"""The scores that every trial has, and how each is averaged and judged."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, model_validator

SUCCESS_THRESHOLD = 1e-5
# The scores for which that default threshold makes sense.
RELATIVE_ERRORS = ("rre", "latent_rre")
# The prefix of the columns that hold the statistics which a solver reports, as in `stats_steps`.
STATS_PREFIX = "stats_"


class Score(NamedTuple):
    """How a score is averaged and judged.

    Attributes:
        scale: "log" for a score that spans decades and gets a geometric mean; "linear" for an arithmetic mean.
        better: Whether a "lower" or a "higher" value is the better one.
    """

    scale: Literal["linear", "log"] = "log"
    better: Literal["lower", "higher"] = "lower"

    def passes(self, values: Any, threshold: float) -> Any:
        """Which of the values are on the better side of `threshold`. NaN is on neither."""
        return values < threshold if self.better == "lower" else values > threshold


SCORES = {
    "rre": Score(),
    "latent_rre": Score(),
    "representation_rre": Score(),
    "mse": Score(),
    "psnr": Score("linear", "higher"),
    "residual": Score(),
    "true_residual": Score(),
    "representation_residual": Score(),
    "iterations": Score("linear"),
    "starts": Score("linear"),
    "seconds": Score(),
}
# SSIM is computed for real or noisy images even if the spec does not list it among its metrics.
SSIM = Score("linear", "higher")


class SuccessRule(BaseModel):
    """A trial succeeds when its score `on` is better than `threshold`: below it for an error, above it for PSNR."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    threshold: float = SUCCESS_THRESHOLD
    """A trial succeeds when its score `on` is better than this: below it for an error, and above it for a score such
    as `psnr`. The default suits `rre` and `latent_rre`; any other score needs a threshold of its own."""
    on: str = "rre"
    """The score that decides whether a trial succeeds."""

    @model_validator(mode="after")
    def _threshold_suits_the_score(self) -> Self:
        if self.on not in RELATIVE_ERRORS and "threshold" not in self.model_fields_set:
            raise ValueError(f"success on {self.on} needs a threshold; the default is for relative errors")
        if self.on in RELATIVE_ERRORS and self.threshold <= 0:
            raise ValueError(f"threshold = {self.threshold} must be a positive number")
        return self
