"""Noise, apart from the operator: measurements are b = noise(A x)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gcs_ray.core.batches import Batched, padded_norms
from gcs_ray.core.draws import Keys

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Noise(Batched):
    """Independent Gaussian noise on each measurement of B trials. It draws the noise, and tells solvers its law.

    Attributes:
        deviations: The standard deviation of each measurement's noise, of shape (B, m). A complex measurement shares
            that variance between its two parts. It is 0 for the rows that only pad a batch.

    Examples:
        >>> import torch
        >>> from gcs_ray import Keys, Noise
        >>> noise = Noise(torch.tensor([[3.0, 4.0, 0.0]]))
        >>> noise.norm.tolist(), noise.applied_to(torch.ones(1, 3), Keys.of(0))[0, 2].item()
        ([5.0], 1.0)
    """

    axes_of_one: ClassVar[Mapping[str, int]] = {"deviations": 1}

    deviations: Tensor

    @property
    def norm(self) -> Tensor:
        """The root of each trial's expected squared norm of the noise, of shape (B,)."""
        return padded_norms(self.deviations)

    def applied_to(self, noiseless: Tensor, keys: Keys) -> Tensor:
        """Draw measurements (B, m) from `noiseless` ones, with the random numbers of the B trials' `keys`."""
        return noiseless + self.deviations * keys.normal(noiseless.shape[1], is_complex=noiseless.is_complex())
