"""The contract of an entry of `metrics`: one more number for each trial."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from gcs_ray.core.entry import Entry
from gcs_ray.core.prior import PriorInfo
from gcs_ray.core.signal import Truth
from gcs_ray.core.solver import Estimate

if TYPE_CHECKING:
    from torch import Tensor


class Metric(Entry):
    """A kind of metric. Its label names its column. A subclass implements `score`, and may set other defaults here.

    `scale` is "log" for a positive error that spans decades, which then gets geometric means. `better` says on which
    side of a threshold a trial succeeds. Neither changes the values, so neither is part of the metric's identity.
    """

    section: ClassVar[str] = "metric"

    scale: Literal["linear", "log"] = "linear"
    better: Literal["lower", "higher"] = "lower"

    def check(self, info: PriorInfo) -> None:
        """Raise InputError if it cannot score this prior's signals."""

    def score(self, truth: Truth, estimate: Estimate) -> Tensor:
        """One real number for each trial, of shape (B,)."""
        raise NotImplementedError
