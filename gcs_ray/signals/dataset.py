"""The signal `dataset`."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.operator import Domain
from gcs_ray.core.pictures import has_channels_last
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.signal import Truth
from gcs_ray.signals._images import ImagesSignal, require_form


def _require_near(span: list[float], bottom: float, top: float) -> None:
    """Refuse signals whose `span` is tiny beside the values that a network was made for, or reaches far past them."""
    is_faint = max(map(abs, span)) < (top - bottom) / 50
    if is_faint or max(bottom - span[0], span[1] - top) > (top - bottom) / 4:
        raise InputError(
            f"the signals would span {span[0]:g} to {span[1]:g}, but the network is for values from {bottom:g} "
            f"to {top:g}. Scale the data to [0, 1], and give range = {[bottom, top]}; or, if the "
            "denoiser is your own and was made for such values, give the network that range"
        )


class DatasetSignal(ImagesSignal):
    """Images from your data, which need not lie in the network's range.

    Pixels that are stored as integers are [scaled to 0 to 1](data-files.md#how-integers-are-scaled). For weights from
    `gcs-ray train` that were trained on inverted images, as the shipped MNIST networks were, the signal is 1 - image.
    Data far outside the scale of the network's output, such as floats up to 255, are refused. The column `item` holds
    each trial's image number.
    """

    # Revision 1 took 1 as the peak of any data within [0, 1].
    revision: ClassVar[int] = 2

    range: Annotated[tuple[float, ...], Field(min_length=2, max_length=2)] | None = None
    """Two numbers `[low, high]`, to which the values 0 and 1 of the data are mapped: `[-1, 1]` suits a network that
    ends in tanh. If it is left out, the data are not mapped."""
    representation: bool = True
    """Whether each image is also projected onto the network's range, which gives the column `representation_rre`. That
    tells what the network cannot draw from what the measurements lost, and costs about as much as recovering the
    image."""
    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    """The shape of one signal, for a spec without networks whose data are flat rows or a single image. If it is left
    out, the network or else the data give the shape."""
    complex: bool | None = None
    """For a spec without networks: whether the signals are complex, so that a baseline looks for a phase too. With
    `true`, an axis of 2 in real data holds the real and imaginary parts; with `false`, it holds two channels. If it is
    left out, the signals are complex if the data are, and real data with an axis of 2 are refused."""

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
        if data.dtype.kind != "c" and 2 in (shape[0], shape[-1]):
            if self.complex is None:
                raise InputError(
                    f"{name} has an axis of 2. If that holds real and imaginary parts, give complex = true; "
                    "if it holds two channels, give complex = false"
                )
            if self.complex:
                shape = shape[:-1] if shape[-1] == 2 else shape[1:]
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
        mapped_least, mapped_most = low + (high - low) * least, low + (high - low) * most
        advice = f"Scale them, or give a range to map [0, 1] to: range = [0, {1 / max(-least, most, 1e-300):.6g}]"
        self.check_scale(info, mapped_least, mapped_most, advice)
        if info.value_range:
            _require_near(sorted((mapped_least, mapped_most)), *info.value_range)
        if info.is_signed and self.range is None and least >= 0:
            raise InputError(
                "the network's output spans [-1, 1], but the data are never negative. "
                "Give range = [-1, 1] to map them there, or range = [0, 1] to leave them as they are"
            )

    def draw(self, prior: Prior, keys: Keys) -> Truth:
        (low, high), (least, most) = self.range or (0.0, 1.0), self.value_range(prior.info)
        items, images = self.pick(prior, keys)
        return Truth(low + (high - low) * images, prior.shape, None, items, abs(high - low) * (most - least))
