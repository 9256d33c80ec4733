"""The image itself, with [0, 1] mapped to `range`.

Unless `representation` is off, it is also projected onto the network's range, to tell what the network cannot draw
from what the measurements lost.
"""

from typing import Annotated, ClassVar

from pydantic import Field

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.signal import Truth
from gcs_ray.signals._images import ImagesSignal


class DatasetSignal(ImagesSignal):
    # Revision 1 took 1 as the peak of any data within [0, 1].
    revision: ClassVar[int] = 2

    range: Annotated[tuple[float, ...], Field(min_length=2, max_length=2)] | None = None
    representation: bool = True

    @property
    def is_projected(self) -> bool:
        return self.representation

    def check(self, info: PriorInfo) -> None:
        super().check(info)
        low, high = self.range or (0.0, 1.0)
        if low == high:
            raise InputError(f"range = {[low, high]} must have two different ends")
        least, most = self.value_range(info)
        advice = f"Scale them, or give a range to map [0, 1] to: range = [0, {1 / max(-least, most, 1e-300):.6g}]"
        self.check_scale(info, low + (high - low) * least, low + (high - low) * most, advice)
        if info.is_signed and self.range is None and least >= 0:
            raise InputError(
                "the network's output spans [-1, 1], but the data are never negative. "
                "Give range = [-1, 1] to map them there, or range = [0, 1] to leave them as they are"
            )

    def draw(self, prior: Prior, keys: Keys) -> Truth:
        (low, high), (least, most) = self.range or (0.0, 1.0), self.value_range(prior.info)
        items, images = self.pick(prior, keys)
        return Truth(low + (high - low) * images, prior.shape, None, items, abs(high - low) * (most - least))
