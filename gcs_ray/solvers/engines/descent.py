"""What the compiled and the batched engine have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.solvers.engines.annealing import AnnealedStart


class Descent(NamedTuple):
    """One entry a trial. If the engine is traced, `trace` is the last trial's loss at each iteration."""

    z: Tensor
    loss: Tensor
    iterations: Tensor
    status: Tensor
    trace: Tensor | None


class Engine(Protocol):
    """A rule, bound to a decoder and a batch of problems."""

    def descend(self, trials: Tensor, starts: Tensor, annealed: AnnealedStart | None = None) -> Descent:
        """Run the rule once on these trials of the batch, from the latents `starts`; or from where they anneal to."""
