"""What the kinds that read a data set have in common."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, NonNegativeInt

from gcs_ray.core.array_inputs import MNIST_TEST, SignalsInput
from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.inputs import Input
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Domain
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.signal import Signal
from gcs_ray.data.signals import arrange, pixel_range

if TYPE_CHECKING:
    from torch import Tensor

# A network for values of about 1 refuses data that reach past this, such as floats from 0 to 255.
_LARGEST_UNIT_VALUE = 8.0
# A data set up to this size is uploaded whole, once. For a larger one, each batch uploads only its own items.
_MOST_BYTES_ON_A_GPU = 2**29


def _item_order(prior: Prior, seed: int, count: int) -> Tensor:
    return Keys.of(seed, device=prior.device).split("items").permutation(count)[0]


@lru_cache(maxsize=4)
def _arranged(data: Input, domain: Domain) -> tuple[np.ndarray, tuple[float, float]]:
    """The data in the order of the domain's entries, and their `pixel_range`."""
    images = arrange(data.value, domain.shape, data.reference, domain.is_complex)
    return images, pixel_range(images)


def require_form(info: PriorInfo, shape: tuple[int, ...] | None, is_complex: bool | None) -> None:
    """Raise InputError if a signal's own `shape` or `complex` contradicts the network."""
    if shape and [side for side in shape if side > 1] != [side for side in info.shape if side > 1]:
        raise InputError(f"shape = {list(shape)}, but the network's signals have shape {list(info.shape)}")
    if is_complex and not info.is_complex:
        raise InputError("complex = true, but the network's output is real")


def _uploaded(prior: Prior, data: Input) -> Tensor:
    return torch.from_numpy(_arranged(data, prior.info.domain)[0].copy()).to(prior.device)


class ImagesSignal(Signal):
    """The base of the kinds that take their signals from `data`."""

    data: SignalsInput = Field(default=MNIST_TEST, validate_default=True)
    """A [file or folder](data-files.md), an array or tensor, or `"mnist-test"` for MNIST's test images. It must be
    given for a trained network that is not known to be MNIST's. Trials take the images in a random order that depends
    on the seed alone, and use them all before any repeats, so trial t has the same image at every m."""
    index: NonNegativeInt | None = None
    """The number of one image, counted from 0, that all trials recover. Each index gets masks, noise and starts of its
    own. If it is left out, the trials go through all the images."""

    @property
    def own_draws(self) -> tuple[str | int, ...]:
        return () if self.index is None else ("index", self.index)

    def value_range(self, info: PriorInfo) -> tuple[float, float]:
        return _arranged(self.data, info.domain)[1]

    def images(self, info: PriorInfo) -> np.ndarray:
        """A view of the data, with each item's entries in the order of the prior's."""
        return _arranged(self.data, info.domain)[0]

    def check(self, info: PriorInfo) -> None:
        if "data" not in self.model_fields_set and info.trained_on == "other":
            raise InputError(
                f'give data: the images that this network is to be tested on; or "{MNIST_TEST}" for MNIST\'s digits'
            )
        images = self.images(info)
        if self.index is not None and self.index >= len(images):
            raise InputError(f"index = {self.index} is past the last of the {len(images)} signals in the data")
        if images.dtype.kind == "c" and not info.is_complex:
            raise InputError("the data are complex, but the network's output is real")

    def check_scale(self, info: PriorInfo, low: float, high: float, advice: str) -> None:
        """Refuse signals from `low` to `high` if they are far too large for the network. `advice` ends the message."""
        if info.has_unit_scale and max(abs(low), abs(high)) > _LARGEST_UNIT_VALUE:
            raise InputError(f"the data span {low:g} to {high:g}, but the network is for values of about 1. {advice}")

    def pick(self, prior: Prior, keys: Keys) -> tuple[Tensor, Tensor]:
        """Each trial's item number, and its flat image in double precision."""
        images = self.images(prior.info)
        if self.index is None:
            items = prior.remember(_item_order, keys.seed, len(images))[keys.trial % len(images)]
        else:
            items = torch.full_like(keys.trial, self.index)
        if prior.device.type != "cpu" and images.nbytes <= _MOST_BYTES_ON_A_GPU:
            picked = prior.remember(_uploaded, self.data)[items]
        else:
            picked = torch.from_numpy(images[items.cpu().numpy()])
        picked = picked.reshape(len(items), -1).to(prior.device, prior.info.domain.dtype)
        return items, 1 - picked if prior.info.is_inverted else picked
