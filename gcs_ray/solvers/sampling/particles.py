"""The weights of `dps` with `particles`, which is the twisted sampler of Wu et al.

Each draw is chosen among P chains that all take guided steps. A chain's weight is the chance of its path under the
prior's own steps, over that under the guided ones, times its twist: a guess of the likelihood of b given its state.
Only the last guess must be right, and at the last noise level it is. The others decide how many particles are needed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.sampling.base import Chains

if TYPE_CHECKING:
    from torch import Tensor


class Particles:
    """The weights of the P particles of each of T draws. Its methods take tensors (B, T P, ...), as chains do.

    Attributes:
        fewest: Each draw's effective number of particles (B, T), at the level where it was least.
    """

    def __init__(self, chains: Chains) -> None:
        self._keys, self._count = [keys.split("resampling") for keys in chains.keys], chains.particles
        shape = len(self._keys[0]), len(self._keys), self._count
        # The logarithms of the weights, without the twists.
        self._logs = torch.zeros(shape, dtype=torch.float64, device=self._keys[0].device)
        self.fewest = torch.full_like(self._logs[..., 0], self._count)

    def _pick(self, weights: Tensor, count: int, step: int) -> Tensor:
        """`count` particles of each draw, by systematic resampling."""
        offsets = torch.stack([keys.uniform(1, draw=step) for keys in self._keys], 1)
        marks = (offsets + torch.arange(count, device=offsets.device)) / count
        return torch.searchsorted(weights.cumsum(2), marks).clamp(max=self._count - 1)

    def survivors(self, twist: Tensor, step: int, is_last: bool) -> Tensor:
        """The positions (B, T P, 1) of the chains that go on, given the logarithm of each one's `twist`.

        A draw's particles are drawn anew by their weights if fewer than half are effective. At the last step one is
        drawn, so there are T positions.
        """
        twist = twist.view_as(self._logs)
        weights = (self._logs + twist).softmax(2)
        effective = 1 / weights.square().sum(2, keepdim=True)
        self.fewest = self.fewest.minimum(effective[..., 0])
        picked = self._pick(weights, 1 if is_last else self._count, step)
        if not is_last:
            is_due = effective < self._count / 2
            picked = picked.where(is_due, torch.arange(self._count, device=twist.device))
            self._logs = (-twist.gather(2, picked)).where(is_due, self._logs)
        firsts = self._count * torch.arange(len(self._keys), device=twist.device)
        return (picked + firsts[:, None]).flatten(1)[..., None]

    def note_step(self, shift: Tensor, noise: Tensor) -> None:
        """Weigh a step with this standard normal `noise`, which guidance moved by `shift` standard deviations."""
        self._logs = self._logs - (shift * (noise + shift / 2)).sum(2).view_as(self._logs)
