"""What the kinds of the form b = A x + e have in common."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from gcs_ray.core.batches import modulus, padded_norms, squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, returned
from gcs_ray.core.lazy import torch
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.noise import Noise
from gcs_ray.core.operator import Operator
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Fit

if TYPE_CHECKING:
    from torch import Tensor

Decibels = Annotated[float, Field(ge=-300, le=300)]


def _counts(weights: Tensor | float, target: Tensor) -> Tensor | None:
    """Each trial's number of rows, up to the last whose weight is not 0; or None if the trials share their weights."""
    if not isinstance(weights, torch.Tensor) or weights.shape != target.shape:
        return None
    return ((weights != 0) * torch.arange(1, weights.shape[1] + 1, device=weights.device)).amax(1).clamp(min=1)


def _shared_operator(prior: Prior, measurement: LinearMeasurement) -> Operator:
    return measurement.operator(prior.info).to(prior.device, torch.float64)


class LinearMeasurement(Measurement):
    """The base of a kind of measurement of the form b = A x + e, which adds the noise e by itself.

    A subclass implements `operator` if all trials share A, or `draw_operator` if each trial has its own. Its fields
    are its options, beside `noise` and `snr_db`.

    Examples:
        >>> import gcs_ray
        >>> class Halved(gcs_ray.LinearMeasurement):
        ...     def operator(self, info):
        ...         return gcs_ray.operators.Function(lambda x: x[:, ::2], [info.n])
        >>> Halved(kind="halved").fixed_m(gcs_ray.PriorInfo(shape=(4, 4), k=2))
        8
    """

    is_linear: ClassVar[bool] = True
    takes_complex: ClassVar[bool] = True
    required_methods: ClassVar[tuple[tuple[str, ...], ...]] = (("operator", "draw_operator", "measure"),)

    snr_db: Decibels | None = None
    """The noise level relative to the norm of A x, in decibels: 40 means 1%. Give it in place of `noise`, which applies
    if this is left out."""

    @model_validator(mode="after")
    def _one_noise_level(self) -> Self:
        if self.noise and self.snr_db is not None:
            raise InputError("give either noise or snr_db")
        return self

    @property
    def noise_column(self) -> float | None:
        """What the results' `noise` column holds: `noise`, or None if the level is given as `snr_db`."""
        return self.noise if self.snr_db is None else None

    @property
    def is_random(self) -> bool:
        """Whether each trial has its own operator."""
        return type(self).draw_operator is not LinearMeasurement.draw_operator

    def operator(self, info: PriorInfo) -> Operator:
        """Build the operator that all trials share. Its number of rows takes the place of the spec's m.

        Args:
            info: Describes the signals; `info.domain` is what the operator acts on.

        Returns:
            An operator on the CPU. It is built once, and moved to the worker's device.
        """
        raise NotImplementedError

    def draw_operator(self, prior: Prior, m: int, keys: Keys) -> Operator:
        """Draw an operator for each trial of a batch.

        Args:
            prior: Gives the form of the signals, as `prior.info.domain`, and the device.
            m: The number of rows.
            keys: The random numbers of the B trials.

        Returns:
            An operator whose `batch` is B.
        """
        raise NotImplementedError

    def fixed_m(self, info: PriorInfo) -> int | None:
        """Return the number of rows of `operator(info)`, or None if each trial draws its own operator."""
        return None if self.is_random else returned(Operator, self.operator(info), "`operator`").m

    def reference_norm(self, operator: Operator, x: Tensor, noiseless: Tensor, m: int) -> Tensor:
        """Return the norm that `snr_db` is relative to: by default that of A x.

        Args:
            operator: A.
            x: The flat signals (B, n).
            noiseless: A x, of shape (B, m).
            m: The number of measurements that was asked for.

        Returns:
            A norm for each trial, of shape (B,).
        """
        return padded_norms(noiseless)

    def measure(self, prior: Prior, x: Tensor, m: int, keys: Keys) -> Fit:
        """Measure the flat signals x (B, n) and add noise, with the arguments of `Measurement.measure`."""
        if not self.is_random:
            return self.measure_by(prior.remember(_shared_operator, self), x, m, keys)
        operator = returned(Operator, self.draw_operator(prior, m, keys.split("operator")), "`draw_operator`")
        if operator.batch != len(x):
            raise InputError(
                f"draw_operator must return an operator for each of the {len(x)} trials, but its batch is "
                f"{operator.batch}. If the operator is of your own class, list its per-trial tensors in axes_of_one"
            )
        return self.measure_by(operator, x, m, keys)

    def measure_by(self, operator: Operator, x: Tensor, m: int, keys: Keys) -> Fit:
        """Measure the signals with a given operator, and add noise.

        Each entry of the noise has variance level^2 / m, times the square of its row's `noise_weights`.

        Args:
            operator: A.
            x: The flat signals (B, n).
            m: The number of measurements that was asked for, which under Bernoulli sampling is only the mean.
            keys: The random numbers of the B trials.

        Returns:
            The B problems, with each trial's expected norm of the noise.
        """
        target = operator.measure(x)
        if self.snr_db is None:
            level = torch.full((len(x),), self.noise, dtype=torch.float64, device=x.device)
        else:
            level = self.reference_norm(operator, x, target, m) * 10 ** (-self.snr_db / 20)
        # The one subclass that is not linear, `phase`, measures moduli.
        target = target if self.is_linear else modulus(target)
        weights = self.noise_weights(operator, m)
        fit = Fit(operator, target, not self.is_linear, level, counts=_counts(weights, target))
        if not self.is_noisy:
            return fit
        noise = Noise((level[:, None] / math.sqrt(m) * weights).expand(target.shape))
        return replace(fit, target=noise.applied_to(target, keys.split("noise")), noise=noise.norm, noise_model=noise)

    def noise_weights(self, operator: Operator, m: int) -> Tensor | float:
        """Return the factor on each row's noise, for this `operator` and `m`: a number, or a tensor (m,) or (B, m).

        If the trials differ in their number of rows, it is 0 for the last ones, which only pad the batch.
        """
        return 1.0


class IsotropicMeasurement(LinearMeasurement):
    """Kinds that are scaled so that A x has about the norm of x, which is what their `snr_db` is relative to."""

    snr_db: Decibels | None = None
    """The noise level relative to the signal, in decibels: 40 means 1%. It is set against the norm of x, which A x has
    on average over random rows, so every choice of rows gets the same noise on each coefficient. Give it in place of
    `noise`, which applies if this is left out."""

    def reference_norm(self, operator: Operator, x: Tensor, noiseless: Tensor, m: int) -> Tensor:
        return squared_norms(x).sqrt()
