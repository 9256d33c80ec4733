"""The units of a sweep: a curve of cells, and a batch of its trials. The driver sends both to the workers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from numpy import ndarray

from gcs_ray.core.entry import Entry
from gcs_ray.core.identity import Identity
from gcs_ray.core.measurement import Measurement
from gcs_ray.core.metric import Metric
from gcs_ray.core.prior import Network, PriorInfo
from gcs_ray.core.signal import Signal
from gcs_ray.core.sizing import trials_at_once
from gcs_ray.core.solver import Solver


@dataclass(frozen=True)
class Curve:
    """The trials that differ only in m and in their number.

    `opened` has the digest of each file that the user's code in these entries opens for itself.
    """

    network: Network
    measurement: Measurement
    signal: Signal
    solver: Solver
    metrics: tuple[Metric, ...]
    info: PriorInfo
    ms: tuple[int, ...]
    pictures: int
    timeout: float | None
    identity: Identity
    opened: Mapping[Path, str]
    keeps_history: bool = False
    first_picture: int = 0

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.network, self.measurement, self.signal, self.solver

    @property
    def stacks_networks(self) -> bool:
        """Whether each trial has its own network, and a batch's are built and used together."""
        users = self.network, self.solver, *(entry for entry in (self.measurement, self.signal) if entry.uses_network)
        return self.network.is_redrawn and all(entry.takes_stacked_priors for entry in users)

    @property
    def goes_one_at_a_time(self) -> bool:
        return self.network.is_redrawn and not self.stacks_networks

    @property
    def ignores_batch(self) -> bool:
        """Whether on a CPU each trial is solved alone, so that its batch has no effect on its rounding."""
        return self.goes_one_at_a_time or self.solver.ignores_batch(self.info, self.measurement)

    def keeps_picture(self, trials: ndarray) -> ndarray:
        """Which of these trials keep their images: the first that are reported."""
        return (self.first_picture <= trials) & (trials < self.first_picture + self.pictures)

    def trials_at_once(self, m: int, gpu_bytes: float = 0) -> int:
        own_bytes = self.measurement.trial_bytes(self.info, m) + self.stacks_networks * 16 * self.info.weight_count
        return trials_at_once(self.info, own_bytes, self.ignores_batch, gpu_bytes)


@dataclass(frozen=True)
class Batch:
    """Trials of one curve, by the index of their m and their number.

    Attributes:
        losses: How many workers have been lost while they ran it.
        limit: The seconds after which the worker gives up the trials that it has not finished.
        patience: The seconds after which the driver takes the worker to be stuck, if it has a basis for that.
        latents: The stored results (B, k), if the trials are only to be scored again.
    """

    curve: int
    cells: ndarray
    trials: ndarray
    on_gpu: bool = False
    losses: int = 0
    limit: float | None = None
    patience: float | None = None
    latents: ndarray | None = None

    def __len__(self) -> int:
        return len(self.trials)

    def __getitem__(self, part: slice) -> Self:
        latents = None if self.latents is None else self.latents[part]
        return replace(self, cells=self.cells[part], trials=self.trials[part], latents=latents)

    def halves(self) -> tuple[Self, Self]:
        return self[: len(self) // 2], self[len(self) // 2 :]
