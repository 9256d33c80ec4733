"""The contract of a `[[measurements]]` entry: how a signal is observed."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import NonNegativeFloat

from gcs_ray.core.draws import Keys
from gcs_ray.core.entry import Entry
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.problem import Problem

if TYPE_CHECKING:
    from torch import Tensor


class Measurement(Entry):
    """A kind of measurement. A subclass implements `measure`; for b = A x + e, subclass `LinearMeasurement`."""

    section: ClassVar[str] = "measurement"
    is_linear: ClassVar[bool] = False  # b = A x + e.
    is_fit: ClassVar[bool] = True  # The problem is a `Fit`.
    takes_complex: ClassVar[bool] = False  # The signals may be complex.
    hides_sign: ClassVar[bool] = False  # x and -x have the same measurements, so errors are taken up to sign.
    can_be_padded: ClassVar[bool] = False  # Problems of different m may be joined by `followed_by`.

    noise: NonNegativeFloat = 0.0

    @property
    def noise_column(self) -> float | None:
        """What the results' `noise` column holds."""
        return self.noise

    @property
    def is_noisy(self) -> bool:
        """Whether the true signal leaves a residual."""
        return self.noise_column != 0

    @property
    def uses_network(self) -> bool:
        """Whether the measurements depend on more of the prior than the form of its signals, as adapted ones do."""
        return False

    def fixed_m(self, info: PriorInfo) -> int | None:
        """The number of measurements, where the spec's m has no say in it."""
        return None

    def check(self, info: PriorInfo, largest_m: int) -> None:
        """Raise InputError if this prior's signals cannot be measured so."""

    def check_m(self, info: PriorInfo, m: int) -> None:
        """Raise InputError if it cannot take this number of measurements. It is called for each, after `check`."""

    def trial_bytes(self, info: PriorInfo, m: int) -> int:
        """Roughly the size of one trial's arrays."""
        return 32 * (m + info.n)

    def coherence(self, prior: Prior) -> float | None:
        """What the results' `coherence` column holds."""
        return None

    def measure(self, prior: Prior, x: Tensor, m: int, keys: Keys) -> Problem:
        """Take m measurements of each of the flat signals x (B, n), with randomness from their `keys`."""
        raise NotImplementedError
