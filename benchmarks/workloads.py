"""The inputs that the solver benchmarks share: a decoder, its signals and their measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

import gcs_ray
from gcs_ray import Fit, Keys, Problem
from gcs_ray.models.decoder import Decoder
from gcs_ray.options.parse import parse
from gcs_ray.options.registry import find_kind
from gcs_ray.solvers.latent.choice import generate
from gcs_ray.solvers.latent.policy import random_starts

DCT3 = {"kind": "subsampled", "basis": "dct3"}
GAUSSIAN = {"kind": "gaussian"}


@dataclass(frozen=True)
class Workload:
    """`cells` holds a batch for each m. `starts` are those that `gcs_ray.recover` takes first, for peers to share.

    `spec` is that of a sweep with the same instances, if its signals are generated ones.
    """

    module: nn.Module
    decoder: Decoder
    cells: list[Problem]
    truth: np.ndarray
    starts: np.ndarray
    spec: dict[str, Any]

    def errors(self, latents: np.ndarray) -> np.ndarray:
        estimate = generate(self.decoder, torch.tensor(latents).double().reshape(len(self.truth), -1)).numpy()
        signs = (1, -1) if self.cells[0].hides_sign else (1,)
        distances = [np.linalg.norm(sign * estimate - self.truth, axis=1) for sign in signs]
        return np.nan_to_num(np.min(distances, axis=0) / np.linalg.norm(self.truth, axis=1), nan=np.inf)


def workload(
    module: nn.Module,
    measurement: dict[str, Any],
    ms: Sequence[int],
    count: int,
    images: np.ndarray | None = None,
    seed: int = 7,
) -> Workload:
    """`count` trials for each m, on generated signals unless `images` are given."""
    decoder = gcs_ray.prepare(module, device="cpu")
    kind = parse(find_kind("measurement", measurement["kind"], "kind"), measurement)
    keys = [Keys.of(seed, m, range(count)) for m in ms]
    if images is None:
        truths = [generate(decoder, some.split("signal").normal(decoder.k)) for some in keys]
    else:
        truths = [torch.tensor(images[:count]).double().flatten(1)] * len(ms)
    cells = [kind.measure(decoder, x, m, some) for x, m, some in zip(truths, ms, keys, strict=True)]
    cells = [
        replace(cell, noise_only=False) if images is not None and isinstance(cell, Fit) else cell for cell in cells
    ]
    starts = random_starts(Keys.of(0, 0, range(count)), decoder.k).repeat(len(ms), 1)
    spec = {"seed": seed, "trials": count, "m": list(ms), "networks": [{"kind": "module", "module": module}]}
    spec["measurements"] = [measurement]
    return Workload(module, decoder, cells, torch.cat(truths).numpy(), starts.numpy(), spec)
