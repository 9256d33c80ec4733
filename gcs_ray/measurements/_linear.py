"""What the kinds of the form b = A x + e have in common."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from gcs_ray.core.batches import modulus, real_view, squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Fit

if TYPE_CHECKING:
    from torch import Tensor


def _shared_operator(prior: Prior, measurement: LinearMeasurement) -> Operator:
    return measurement.operator(prior.info).to(prior.device, torch.float64)


class LinearMeasurement(Measurement):
    """b = A x + e. A subclass implements `operator` if all trials share A, or `draw_operator` if each has its own."""

    is_linear: ClassVar[bool] = True
    takes_complex: ClassVar[bool] = True

    snr_db: Annotated[float, Field(ge=-300, le=300)] | None = None

    @model_validator(mode="after")
    def _one_noise_level(self) -> Self:
        if self.noise and self.snr_db is not None:
            raise InputError("give either noise or snr_db")
        return self

    @property
    def noise_column(self) -> float | None:
        return self.noise if self.snr_db is None else None

    @property
    def is_random(self) -> bool:
        """Whether each trial has its own operator."""
        return type(self).draw_operator is not LinearMeasurement.draw_operator

    def operator(self, info: PriorInfo) -> Operator:
        """The operator of all trials, on the CPU. Its number of rows takes the place of the spec's m."""
        raise NotImplementedError

    def draw_operator(self, prior: Prior, m: int, keys: Keys) -> Operator:
        """An operator that holds an A of m rows for each of the `keys`."""
        raise NotImplementedError

    def fixed_m(self, info: PriorInfo) -> int | None:
        return None if self.is_random else self.operator(info).m

    def reference_norm(self, operator: Operator, x: Tensor, image: Tensor, m: int) -> Tensor:
        """What `snr_db` sets each trial's noise against. `image` is A x."""
        return real_view(image).square().cumsum(-1)[:, -1].sqrt()

    def measure(self, prior: Prior, x: Tensor, m: int, keys: Keys) -> Fit:
        if not self.is_random:
            return self.measure_by(prior.remember(_shared_operator, self), x, m, keys)
        operator = self.draw_operator(prior, m, keys.split("operator"))
        if operator.batch != len(x):
            raise InputError(
                f"draw_operator must return an operator for each of the {len(x)} trials, but its batch is "
                f"{operator.batch}. A class of your own names its tensors for each trial in axes_of_one"
            )
        return self.measure_by(operator, x, m, keys)

    def measure_by(self, operator: Operator, x: Tensor, m: int, keys: Keys) -> Fit:
        """Each entry of the noise has variance level^2 / m. A trial with fewer rows than its batch gets it in those."""
        target = operator.measure(x)
        if self.snr_db is None:
            level = torch.full((len(x),), self.noise, dtype=torch.float64, device=x.device)
        else:
            level = self.reference_norm(operator, x, target, m) * 10 ** (-self.snr_db / 20)
        target = target if self.is_linear else modulus(target)
        if self.is_noisy:
            deviations = level[:, None] / math.sqrt(m) * self.noise_weights(operator, m)
            deviations = deviations.expand(target.shape)
            target = target + deviations * keys.split("noise").normal(operator.m, is_complex=target.is_complex())
            level = deviations.square().cumsum(-1)[:, -1].sqrt()
        return Fit(operator, target, not self.is_linear, level)

    def noise_weights(self, operator: Operator, m: int) -> Tensor | float:
        """A factor on the noise of each row."""
        return 1.0


class IsotropicMeasurement(LinearMeasurement):
    """Kinds scaled so that |A x| is about |x|. The noise is set against |x|, whichever rows are taken."""

    def reference_norm(self, operator: Operator, x: Tensor, image: Tensor, m: int) -> Tensor:
        return squared_norms(x).sqrt()
