"""Where batches run: the interface, and the pool of one that `--local` uses."""

from __future__ import annotations

import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

import pyarrow as pa
from threadpoolctl import threadpool_limits

from gcs_ray.core.devices import local_device
from gcs_ray.core.errors import UnfinishedError
from gcs_ray.core.lazy import torch
from gcs_ray.sweep.execute.worker import MemoryExhaustedError, Worker
from gcs_ray.sweep.spec.curve import Batch, Curve

# A batch with nothing to compare it to is reported as slow after this many seconds, and goes on.
SLOW_SECONDS = 120.0

# Told of a batch that seems stuck, and of how many seconds it has run.
OnSlow = Callable[[Batch, float], None]


class Loss(Enum):
    """Why a batch came back without rows."""

    DIED = auto()  # Its worker died while running it.
    STUCK = auto()  # Its worker made no progress on it, and was ended.
    EXHAUSTED = auto()  # Its worker's memory was used up by earlier trials.
    NOT_STARTED = auto()  # It was waiting for a worker that was lost.


@dataclass(frozen=True)
class Outcome:
    """The rows of a batch, or of its first trials if time ran out, and the worker's seconds; or why there are none."""

    batch: Batch
    rows: pa.RecordBatch | None = None
    seconds: float = 0.0
    loss: Loss | None = None
    reason: str = ""


class Pool(Protocol):
    hardware: dict[str, Any]

    @property
    def size(self) -> int:
        """How many workers there are, or soon will be."""

    def free_places(self) -> list[tuple[int, bool]]:
        """For each batch that can be taken now: the worker that would take it, and whether it has a GPU."""

    def submit(self, worker: int, batch: Batch) -> None: ...

    def collect(self, seconds_of_work: float, on_slow: OnSlow) -> list[Outcome]:
        """What has finished or been lost, after a short wait. One worker has about `seconds_of_work` left."""

    def peak_bytes(self, worker: int) -> int:
        """The most of the host's memory that a worker has taken."""


@contextmanager
def one_thread() -> Iterator[None]:
    """Every worker computes on one thread: rounding depends on the count, and the cores go to more workers."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def own_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def timed(worker: Worker, batch: Batch) -> tuple[pa.RecordBatch, float]:
    began = time.perf_counter()
    return worker.run(batch), time.perf_counter() - began


class LocalPool:
    size = 1

    def __init__(self, curves: Sequence[Curve], device: str) -> None:
        self._worker, self._on_gpu = Worker(curves, device), device != "cpu"
        self._waiting: Batch | None = None
        self.hardware = self._worker.hardware()

    def free_places(self) -> list[tuple[int, bool]]:
        return [] if self._waiting else [(0, self._on_gpu)]

    def submit(self, worker: int, batch: Batch) -> None:
        self._waiting = batch

    def collect(self, seconds_of_work: float, on_slow: OnSlow) -> list[Outcome]:
        if (batch := self._waiting) is None:
            return []
        self._waiting, seconds = None, batch.patience or SLOW_SECONDS
        watch = threading.Timer(seconds, on_slow, [batch, seconds])
        watch.start()
        try:
            return [Outcome(batch, *timed(self._worker, batch))]
        except MemoryExhaustedError as error:
            raise UnfinishedError(
                f"{error} The same command goes on in a new process; without --local, such workers are replaced"
            ) from error
        finally:
            watch.cancel()

    def peak_bytes(self, worker: int) -> int:
        return own_peak_bytes()


@contextmanager
def local_pool(curves: Sequence[Curve], gpus: float | None) -> Iterator[Pool]:
    with one_thread():
        yield LocalPool(curves, local_device(gpus))
