"""When a fit under a decoder is good enough: it is exact, or within the declared noise."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gcs_ray.contracts.prior import Prior
from gcs_ray.contracts.problem import Problem
from gcs_ray.runtime.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor


def exact_residual(prior: Prior) -> float:
    """The relative residual below which a fit is exact, so that no other could be shown to be better."""
    return 3e-7 if prior.dtype == torch.float64 else 1e-5


def exact_loss(prior: Prior, problem: Problem) -> Tensor:
    """Each trial's largest loss that is an exact fit."""
    return exact_residual(prior) ** 2 * problem.loss_at_zero


def low_enough_loss(prior: Prior, problem: Problem) -> Tensor:
    """Each trial's largest loss that is an exact fit, or within the declared noise."""
    exact, within_noise = exact_loss(prior, problem), problem.loss_within_noise(prior.k)
    return exact if within_noise is None else exact.maximum(within_noise)
