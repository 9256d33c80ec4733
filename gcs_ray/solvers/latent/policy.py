"""How many starts a trial may take, and the random latents that they begin at."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from gcs_ray.randomness.draws import Keys

if TYPE_CHECKING:
    from torch import Tensor


class RestartPolicy(NamedTuple):
    """How many starts a trial may take, and of which kinds. An exact fit always ends it.

    Attributes:
        restarts: The most starts after the first.
        agree: A trial that may have no exact fit is done once this many starts have found its lowest loss, or once that
            is within the declared noise. 0 turns off both rules, and the budget.
        budget: Such a trial also begins no further start once it has spent this many iterations.
        affine_start: Whether the first start is the fit of an affine approximation, where there is one.
        anneal: Whether some restarts are annealed.
    """

    restarts: int
    agree: int = 0
    budget: float = math.inf
    affine_start: bool = False
    anneal: bool = False


def random_starts(keys: Keys, k: int, attempt: int = 0) -> Tensor:
    """A latent from N(0, I) for each trial's start number `attempt`. Every solver gets the same ones."""
    return keys.split("starts").normal(k, draw=attempt)
