"""The contract of a `[[signals]]` entry: what is to be recovered."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gcs_ray.core.draws import Keys
from gcs_ray.core.entry import Entry
from gcs_ray.core.operator import Domain
from gcs_ray.core.prior import Prior, PriorInfo

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Truth:
    """A batch of true signals.

    Attributes:
        x: Flat signals (B, n), in double precision on the prior's device.
        shape: Of one signal.
        z: Their latents (B, k), if they lie in the prior's range.
        item: Which items of a data set they are, of shape (B,).
        peak: The range of values against which PSNR and SSIM are taken; by default each signal's own.
    """

    x: Tensor
    shape: tuple[int, ...]
    z: Tensor | None = None
    item: Tensor | None = None
    peak: float | None = None


class Signal(Entry):
    """A kind of signal. A subclass implements `draw`."""

    section: ClassVar[str] = "signal"

    @property
    def is_projected(self) -> bool:
        """Whether its distance from the prior's range is measured, as `representation_rre`."""
        return False

    @property
    def own_draws(self) -> tuple[str | int, ...]:
        """A purpose for `Keys.split`, if its trials are to have other masks, noise and starts than other signals'."""
        return ()

    @property
    def uses_network(self) -> bool:
        """Whether its signals depend on more of the prior than their form. If not, all networks share the baselines."""
        return True

    def own_domain(self) -> Domain:
        """The form of its signals in a spec without networks. It is asked only if `uses_network` is false."""
        raise NotImplementedError

    def check(self, info: PriorInfo) -> None:
        """Raise InputError if it does not suit this prior."""

    def draw(self, prior: Prior, keys: Keys) -> Truth:
        """One signal for each of the `keys`."""
        raise NotImplementedError
