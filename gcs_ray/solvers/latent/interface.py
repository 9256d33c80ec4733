"""What both engines take and return: an `Engine` runs a rule from a `Start`, and its result is a `Descent`."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gcs_ray.solvers.latent.rules import Annealing

# Named tensors that all have one row for each trial, or all one for each slot.
State = dict[str, Tensor]


class AnnealedStart(NamedTuple):
    """How a start anneals. The latent's prior is normal, with means `centres` (B, k) and deviations `scales` (B,)."""

    schedule: Annealing
    centres: Tensor
    scales: Tensor


class Start(NamedTuple):
    """The first latents `z` (B, k), and the `max_iterations` (B,) that may follow any annealing."""

    z: Tensor
    max_iterations: Tensor
    annealed: AnnealedStart | None = None


class Descent(NamedTuple):
    """Where each trial's start ended. From a traced engine, `trace` is the last trial's loss at each iteration."""

    z: Tensor
    loss: Tensor
    iterations: Tensor
    status: Tensor
    trace: Tensor | None = None


class Engine(Protocol):
    """A rule, bound to a decoder and a batch of problems."""

    def descend(
        self, trials: Tensor, starts: Tensor, annealed: AnnealedStart | None = None, max_iterations: int | None = None
    ) -> Descent:
        """Run the rule once for each of some trials.

        Args:
            trials: Their positions in the batch (T,).
            starts: Their first latents (T, k).
            annealed: Annealing that comes before the rule's own iterations. Only Levenberg-Marquardt takes it.
            max_iterations: A limit in place of the rule's own.
        """


def choose(mask: Tensor, yes: Tensor, no: Tensor | float) -> Tensor:
    """The rows of `yes` where the `mask` (B,) is true, and those of `no` elsewhere."""
    return torch.where(mask.reshape(-1, *[1] * (yes.ndim - 1)), yes, no)
