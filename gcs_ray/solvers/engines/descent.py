"""What the two engines have in common: a descent begins at a `Start`, and ends as a `Descent`."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gcs_ray.solvers.engines.rules import Annealing

# Tensors with one row for each trial, or for each slot.
State = dict[str, Tensor]


class AnnealedStart(NamedTuple):
    """The prior is normal, with `centres` (B, k) and standard deviations `scales` (B,)."""

    schedule: Annealing
    centres: Tensor
    scales: Tensor


class Start(NamedTuple):
    """The first latents (B, k) of a descent; the `most` iterations (B,) after any annealing; and that annealing."""

    z: Tensor
    most: Tensor
    annealed: AnnealedStart | None = None


class Descent(NamedTuple):
    """One entry a trial. If the engine is traced, `trace` is the last trial's loss at each iteration."""

    z: Tensor
    loss: Tensor
    iterations: Tensor
    status: Tensor
    trace: Tensor | None = None


class Engine(Protocol):
    """A rule, bound to a decoder and a batch of problems."""

    def descend(
        self, trials: Tensor, starts: Tensor, annealed: AnnealedStart | None = None, most: int | None = None
    ) -> Descent:
        """Run the rule once on these trials of the batch, from the latents `starts`, or from where they anneal to.

        `most` takes the place of the rule's limit on iterations.
        """


def choose(mask: Tensor, yes: Tensor, no: Tensor | float) -> Tensor:
    """Each trial's row of `yes` or `no`."""
    return torch.where(mask.reshape(-1, *[1] * (yes.ndim - 1)), yes, no)
