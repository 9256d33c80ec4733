"""A prior that is known by its denoiser: D(x, s), the mean of a signal given that it plus noise of level s is x."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.prior import Prior

if TYPE_CHECKING:
    from torch import Tensor

_DRAWING_STEPS = 32


def from_parts(parts: Tensor, is_complex: bool) -> Tensor:
    """The reverse of `real_view`."""
    return torch.view_as_complex(parts.unflatten(-1, (-1, 2)).contiguous()) if is_complex else parts


def karras_levels(largest: float, smallest: float, count: int) -> list[float]:
    """Falling noise levels, evenly spaced in their seventh root (Karras et al.)."""
    return [float(root**7) for root in np.linspace(largest ** (1 / 7), smallest ** (1 / 7), count)]


@dataclass(frozen=True, eq=False)
class Denoiser(Prior):
    """A subclass implements `denoise`. A noise level is the standard deviation of each real number in a signal.

    Attributes:
        centre: A typical signal (n,), around which sampling starts.
        unit: Half the range of a signal's values: 0.5 for images in [0, 1]. The papers' settings are for a unit of 1.
    """

    centre: Tensor
    unit: float

    @property
    def parts(self) -> int:
        """How many real numbers a signal has."""
        return self.n * (1 + self.is_complex)

    @property
    def largest_level(self) -> float:
        """Noise that hides everything about a signal."""
        return self.unit * min(math.sqrt(self.parts), 80.0)

    @property
    def smallest_level(self) -> float:
        """Noise that hides nothing of interest."""
        return 0.01 * self.unit

    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        """D(x, sigma) for flat signals (B, n), in the precision of x and with gradients."""
        raise NotImplementedError

    def draw(self, keys: Keys) -> Tensor:
        """A flat signal from the prior for each key, in double precision.

        It follows the probability-flow equation by a second-order multistep method, DPM-Solver++ (Lu et al.).
        """
        levels = karras_levels(max(self.largest_level, 80 * self.unit), self.smallest_level, _DRAWING_STEPS)
        x = self.centre + levels[0] * from_parts(keys.normal(self.parts), self.is_complex)
        last: tuple[Tensor, float] | None = None
        with torch.no_grad():
            for level, lower in pairwise(levels):
                denoised, length = self.denoise(x, level), math.log(level / lower)
                aim = denoised if last is None else denoised + (denoised - last[0]) * (length / (2 * last[1]))
                x, last = aim + lower / level * (x - aim), (denoised, length)
            return self.denoise(x, levels[-1])
