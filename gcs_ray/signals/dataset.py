"""The image itself, with [0, 1] mapped to `range`.

Unless `representation` is off, it is also projected onto the network's range, to tell what the network cannot draw
from what the measurements lost.
"""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.operator import Domain
from gcs_ray.core.pictures import has_channels_last
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.signal import Truth
from gcs_ray.signals._images import ImagesSignal, require_form


class DatasetSignal(ImagesSignal):
    # Revision 1 took 1 as the peak of any data within [0, 1].
    revision: ClassVar[int] = 2

    range: Annotated[tuple[float, ...], Field(min_length=2, max_length=2)] | None = None
    representation: bool = True
    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    complex: bool | None = None

    @property
    def uses_network(self) -> bool:
        return False

    def own_domain(self) -> Domain:
        data, name = self.data.value, self.data.reference
        is_complex, shape = self.complex or data.dtype.kind == "c", data.shape[1:]
        if self.shape:
            return Domain(self.shape, is_complex)
        if data.ndim == 2:
            raise InputError(
                f"{name} may be one image or {len(data)} flat signals. Give the shape of one signal, as in "
                f"shape = {list(data.shape)} or shape = {list(shape)}"
            )
        if data.dtype.kind != "c" and (self.complex or (self.complex is None and 2 in (shape[0], shape[-1]))):
            if not self.complex:
                raise InputError(
                    f"{name} has an axis of 2. If that holds real and imaginary parts, give complex = true; "
                    "if it holds two channels, give complex = false"
                )
            shape = shape[:-1] if shape[-1] == 2 else shape[1:] if shape[0] == 2 else shape
        return Domain((shape[-1], *shape[:-1]) if has_channels_last(shape) else shape, is_complex)

    @property
    def is_projected(self) -> bool:
        return self.representation

    def check(self, info: PriorInfo) -> None:
        require_form(info, self.shape, self.complex)
        super().check(info)
        low, high = self.range or (0.0, 1.0)
        if low == high:
            raise InputError(f"range = {[low, high]} must have two different ends")
        least, most = self.value_range(info)
        advice = f"Scale them, or give a range to map [0, 1] to: range = [0, {1 / max(-least, most, 1e-300):.6g}]"
        self.check_scale(info, low + (high - low) * least, low + (high - low) * most, advice)
        if info.value_range:
            (bottom, top), ends = info.value_range, sorted(low + (high - low) * end for end in (least, most))
            is_faint = max(map(abs, ends)) < (top - bottom) / 50
            if is_faint or max(bottom - ends[0], ends[1] - top) > (top - bottom) / 4:
                raise InputError(
                    f"the signals would span {ends[0]:g} to {ends[1]:g}, but the network is for values from {bottom:g} "
                    f"to {top:g}. Scale the data to [0, 1], and give range = {[bottom, top]}; or, if the "
                    "denoiser is your own and was made for such values, give the network that range"
                )
        if info.is_signed and self.range is None and least >= 0:
            raise InputError(
                "the network's output spans [-1, 1], but the data are never negative. "
                "Give range = [-1, 1] to map them there, or range = [0, 1] to leave them as they are"
            )

    def draw(self, prior: Prior, keys: Keys) -> Truth:
        (low, high), (least, most) = self.range or (0.0, 1.0), self.value_range(prior.info)
        items, images = self.pick(prior, keys)
        return Truth(low + (high - low) * images, prior.shape, None, items, abs(high - low) * (most - least))
