"""The inputs that the solver benchmarks share: a decoder, its signals and their measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import gcs_ray
from gcs_ray.core.draws import Draws
from gcs_ray.core.inputs import Reader
from gcs_ray.core.parse import parse
from gcs_ray.core.problem import Problem, stack
from gcs_ray.kinds.measurements import MEASUREMENTS
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines.choice import generate

DCT3 = {"kind": "subsampled", "basis": "dct3"}
GAUSSIAN = {"kind": "gaussian"}


@dataclass(frozen=True)
class Workload:
    """`cells` holds a batch for each m. `starts` are those that `gcs_ray.recover` takes first, for peers to share."""

    module: nn.Module
    decoder: Decoder
    cells: list[Problem]
    truth: np.ndarray
    starts: np.ndarray

    def errors(self, latents: np.ndarray) -> np.ndarray:
        estimate = generate(self.decoder, np.asarray(latents, float).reshape(len(self.truth), -1))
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
    kind = parse(MEASUREMENTS[measurement["kind"]], measurement, context=Reader(Path()))
    draws = [Draws(seed, m, trial) for m in ms for trial in range(count)]
    if images is None:
        truth = generate(decoder, np.array([one.signal.standard_normal(decoder.k) for one in draws]))
    else:
        truth = images[: len(draws)].reshape(len(draws), -1).astype(float)
    parts = [kind.measure(torch.tensor(x[None]), one.m, decoder, one) for x, one in zip(truth, draws, strict=True)]
    if images is not None:
        parts = [replace(part, noise=None) for part in parts]
    cells = [stack(parts[start : start + count]) for start in range(0, len(parts), count)]
    starts = np.array([Draws(0, 0, one.trial).starts.standard_normal(decoder.k) for one in draws])
    return Workload(module, decoder, cells, truth, starts)
