"""`--dry-run`: what a sweep would cost, from a short sample on the kind of device that it would use."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gcs_ray.core.errors import UnfinishedError
from gcs_ray.core.pictures import is_picture
from gcs_ray.core.progress import duration
from gcs_ray.sweep.execute.pool import Pool
from gcs_ray.sweep.execute.schedule import FIRST_GPU_BATCH, GPU_BATCH_SECONDS, LARGEST_BATCH
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import Plan

# Sampling ends after about this long, or after this many batches.
SAMPLE_SECONDS, MOST_SAMPLES = 4.0, 256
# The size of a compressed row without its latent.
ROW_BYTES = 70


@dataclass(frozen=True)
class Cost:
    """What `--dry-run` prints.

    Attributes:
        sampled: How many different trials were timed.
        device_seconds: How long the trials that are left would take on one device.
        devices: How many devices, of the model `device_name`, would share them.
        worker_bytes: The peak memory of the worker that ran the sample.
    """

    done: int
    left: int
    is_adaptive: bool = False
    sampled: int = 0
    device_seconds: float = 0.0
    devices: int = 1
    device_name: str = ""
    worker_bytes: int = 0
    disk_bytes: int = 0

    def __str__(self) -> str:
        bound = " at most, since the sweep is adaptive" if self.is_adaptive and self.left else ""
        lines = [f"done    {self.done:,} trials", f"left    {self.left:,} trials{bound}"]
        if self.left:
            lines += [
                f"time    about {duration(self.device_seconds / self.devices)} on {self.devices} x {self.device_name}, "
                f"after start-up (from {self.sampled:,} sampled trials)",
                f"memory  about {self.worker_bytes / 2**20:,.0f} MiB a worker",
                f"disk    about {self.disk_bytes / 2**20:,.1f} MiB more",
            ]
        return "\n".join(lines)


def _disk_bytes(plan: Plan, missing: np.ndarray) -> int:
    total = 0
    for index, curve in enumerate(plan.curves):
        rows = missing[plan.cells(index)]
        total += int(rows.sum()) * (ROW_BYTES + 8 * curve.info.k)
        if is_picture(curve.info.shape):
            total += int(rows[:, curve.keeps_picture(np.arange(rows.shape[1]))].sum()) * 8 * curve.info.n
    return total


def _timed(pool: Pool, worker: int, batch: Batch) -> tuple[int, float]:
    """How many of the batch's trials were run, and in what time."""
    pool.submit(worker, batch)
    while not (outcomes := pool.collect(0.0, lambda *_: None)):
        pass
    rows = outcomes[0].rows
    if rows is None or "error" in rows.schema.names:
        cause = outcomes[0].reason if rows is None else rows["error"].drop_null()[0]
        raise UnfinishedError(f"A sampled trial failed:\n\n{cause}")
    return len(rows), outcomes[0].seconds


def _sample_points(plan: Plan, missing: np.ndarray) -> Iterator[tuple[Batch, int]]:
    """Points spread evenly over the missing trials. Each is a curve's missing trials, and an index into them."""
    ends = np.cumsum([missing[plan.cells(index)].sum() for index in range(len(plan.curves))])
    curves: dict[int, Batch] = {}
    # Steps of the golden ratio cover the grid evenly, however early the sampling stops.
    for step in range(min(MOST_SAMPLES, ends[-1])):
        place = int(ends[-1] * ((0.5 + step * 0.6180339887) % 1))
        index = int(np.searchsorted(ends, place, side="right"))
        if index not in curves:
            cells, trials = np.nonzero(missing[plan.cells(index)])
            curves[index] = Batch(index, cells, trials)
        yield curves[index], place - ends[index] + len(curves[index])


def _timed_on_a_gpu(pool: Pool, worker: int, left: Batch) -> tuple[int, float]:
    """A GPU is quick only when it is full, so batches from all over the curve grow until one takes long enough."""
    size = FIRST_GPU_BATCH
    while True:
        count, seconds = _timed(pool, worker, left[:: max(1, len(left) // size)])
        if seconds > GPU_BATCH_SECONDS / 4 or size >= min(len(left), LARGEST_BATCH):
            return count, seconds
        size *= 8


def _sample(plan: Plan, missing: np.ndarray, pool: Pool, worker: int, on_gpu: bool) -> tuple[int, float]:
    """How many different trials were timed, and the mean seconds of one."""
    # The count of trials and their seconds, for each block that has been timed. A block is not timed twice.
    blocks: dict[tuple[int, int], tuple[int, float]] = {}
    warm_solvers: set[str] = set()
    seconds_each, spent = [], 0.0
    for left, point in _sample_points(plan, missing):
        curve, began = plan.curves[left.curve], time.monotonic()
        size = len(left) if on_gpu else 4 if curve.ignores_batch else curve.trials_at_once(curve.ms[-1])
        start = point // size * size
        if (left.curve, start) not in blocks:
            if on_gpu or curve.ignores_batch or not warm_solvers:
                # Building the network, compiling and checking happen once, so they stay out of the rate.
                _timed(pool, worker, left[point : point + 1])
            timed = _timed_on_a_gpu if on_gpu else _timed
            _, seconds = blocks[left.curve, start] = timed(pool, worker, left[start : start + size])
            spent += time.monotonic() - began if curve.solver.kind in warm_solvers else seconds
            warm_solvers.add(curve.solver.kind)
        count, seconds = blocks[left.curve, start]
        seconds_each.append(seconds / count)
        if spent > SAMPLE_SECONDS * (4 if on_gpu else 1):
            break
    return sum(count for count, _ in blocks.values()), float(np.mean(seconds_each))


def estimate_cost(plan: Plan, done: np.ndarray, pool: Pool, workers: int, workers_on_a_gpu: int) -> Cost:
    """Time one worker of the `pool`, and scale that to the trials that the boolean grid `done` leaves.

    `workers` is how many the real run would have; 0 means as many as the pool has. Workers that share a GPU count as
    one device, since together they are no faster than one that has it all.
    """
    while not pool.free_workers():
        pool.collect(0.0, lambda *_: None)
    worker, on_gpu = pool.free_workers()[0]
    sampled, seconds = _sample(plan, ~done, pool, worker, on_gpu)
    left, workers = int((~done).sum()), workers or pool.size
    return Cost(
        int(done.sum()),
        left,
        bool(plan.spec.adaptive),
        sampled,
        seconds * left,
        math.ceil(workers / workers_on_a_gpu) if on_gpu else workers,
        pool.hardware["gpu"] if on_gpu else "CPU",
        pool.peak_bytes(worker),
        _disk_bytes(plan, ~done),
    )
