"""The point of a network's range that is nearest to a real image. It is found once, and serves every cell."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gcs_ray.contracts.prior import Prior
from gcs_ray.contracts.problem import Fit
from gcs_ray.contracts.signal import Truth
from gcs_ray.operators.matrices import Identity
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.latent.choice import generate
from gcs_ray.solvers.latent.lm import LmSolver
from gcs_ray.sweep.spec.curve import Curve, Latents

if TYPE_CHECKING:
    from torch import Tensor

# Beyond this many numbers, latents are not kept, and their images are projected again when they are needed.
_MOST_NUMBERS = 2**24


def _nearest_latents(prior: Prior, x: Tensor, keys: Keys) -> Tensor:
    fit = Fit(Identity(prior.info.domain), x, noise_only=False)
    z = LmSolver(kind="lm").prepare(prior)(fit, keys.split("projection")).z
    assert z is not None
    return z


def _latents_of_items(prior: Prior, x: Tensor, items: np.ndarray, seed: int) -> Latents:
    """The starts depend on the item alone, and so the result does not depend on which cell came first."""
    found = _nearest_latents(prior, x, Keys.of(seed, 0, items, prior.device))
    return dict(zip(items.tolist(), found.double().numpy(force=True), strict=True))


def nearest_signals(
    curve: Curve, prior: Prior, truth: Truth, keys: Keys, known: Latents, draw: Callable[[Keys], Truth]
) -> Tensor:
    """The nearest signals in the range that `lm` finds, given the whole truth. What it finds is added to `known`."""
    if not curve.shares_projections or truth.item is None:
        return generate(prior, _nearest_latents(prior, truth.x, keys))
    items, first = np.unique(truth.item.numpy(force=True), return_index=True)
    lacks = np.array([item not in known for item in items.tolist()])
    if blocks := curve.projected_together(keys.trial.numpy(force=True)[first[lacks]], prior.device.type != "cpu"):
        for block in map(draw, (Keys.of(keys.seed, 0, trials, prior.device) for trials in blocks)):
            assert block.item is not None
            known |= _latents_of_items(prior, block.x, block.item.numpy(), keys.seed)
    elif lacks.any():
        known |= _latents_of_items(prior, truth.x[first[lacks]], items[lacks], keys.seed)
    return generate(prior, torch.tensor(np.stack([known[item] for item in truth.item.tolist()]), device=prior.device))


def _owner(curve: Curve) -> tuple[str, str, int]:
    return curve.network.key, curve.signal.key, curve.trials


class Projections:
    """What the driver keeps of the latents that workers have found, to send with later batches."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str, int], Latents] = {}
        self._room = _MOST_NUMBERS

    def add(self, curve: Curve, latents: Latents) -> None:
        if latents and self._room > 0:
            found = self._found.setdefault(_owner(curve), {})
            self._room -= sum(z.size for item, z in latents.items() if item not in found)
            found |= latents

    def of(self, curve: Curve, trials: np.ndarray) -> Latents:
        """Those of these trials' items."""
        if not (found := self._found.get(_owner(curve))):
            return {}
        return {item: found[item] for item in curve.items_of(trials).tolist() if item in found}
