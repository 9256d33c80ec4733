"""The user's `function(truth, estimate, **args)`: from two batches of signals (B, *shape) to numbers (B,)."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from gcs_ray.core.inputs import Arguments, CodeInput, keyword_arguments
from gcs_ray.core.metric import Metric
from gcs_ray.core.prior import PriorInfo
from gcs_ray.core.signal import Truth
from gcs_ray.core.solver import Estimate

if TYPE_CHECKING:
    from torch import Tensor


class CustomMetric(Metric):
    takes_args: ClassVar[str] = "function"

    function: CodeInput
    args: Arguments | None = None

    def default_label(self) -> str:
        return str(self.function.value.name)

    @cached_property
    def _bound(self) -> Any:
        return partial(self.function.value.load(), **keyword_arguments(self.args))

    def check(self, info: PriorInfo) -> None:
        self.function.value.load()

    def score(self, truth: Truth, estimate: Estimate) -> Tensor:
        # Copies, in case the function works in place.
        values: Tensor = self._bound(*(signals.reshape(-1, *truth.shape).clone() for signals in (truth.x, estimate.x)))
        return values
