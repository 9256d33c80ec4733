"""What the kinds whose signals are the items of a data set have in common: their order, names and groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.items import Item
from gcs_ray.core.lazy import torch
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.signal import Signal

if TYPE_CHECKING:
    from torch import Tensor

_GROUPINGS = ("item", "file", "folder")


class ItemsSignal(Signal):
    """The base of the kinds that take their signals from a data set. A subclass implements `listed` and `draw`."""

    index: NonNegativeInt | None = None
    """The number of one item, counted from 0, that all trials recover. Each index gets masks, noise and starts of its
    own. If it is left out, the trials go through all the items."""

    @property
    def own_draws(self) -> tuple[str | int, ...]:
        return () if self.index is None else ("index", self.index)

    def listed(self, info: PriorInfo) -> Sequence[Item]:
        """All the items, unread. It is called for each batch, also on workers that cannot see the files."""
        raise NotImplementedError

    def check(self, info: PriorInfo) -> None:
        if self.index is not None and self.index >= (count := len(self.listed(info))):
            raise InputError(f"index = {self.index} is past the last of the {count} signals in the data")

    def pick(self, prior: Prior, keys: Keys) -> tuple[Tensor, tuple[Item, ...]]:
        """Each trial's item: its number, and the item with its arrays."""
        items = self.listed(prior.info)
        if self.index is None:
            numbers = (
                Keys.of(keys.seed, device=prior.device)
                .split("items")
                .permutation(len(items))[0][keys.trial % len(items)]
            )
        else:
            numbers = torch.full_like(keys.trial, self.index)
        return numbers, tuple(items[number].loaded() for number in numbers.tolist())
