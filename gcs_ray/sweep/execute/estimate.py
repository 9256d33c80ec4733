"""`--dry-run`: what a sweep would cost, from a short sample on each kind of device that it would use."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gcs_ray.data.pictures import is_picture
from gcs_ray.runtime.errors import UnfinishedError
from gcs_ray.runtime.progress import duration
from gcs_ray.sweep.execute.pool import Pool
from gcs_ray.sweep.execute.routing import is_large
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
        seconds: How long the trials that are left would take.
        devices: The devices that would share them, in words.
        worker_bytes: The peak memory of the worker that ran the sample.
    """

    done: int
    left: int
    is_adaptive: bool = False
    sampled: int = 0
    seconds: float = 0.0
    devices: str = ""
    worker_bytes: int = 0
    disk_bytes: int = 0

    def __str__(self) -> str:
        bound = " at most, since the sweep is adaptive" if self.is_adaptive and self.left else ""
        lines = [f"done    {self.done:,} trials", f"left    {self.left:,} trials{bound}"]
        if self.left:
            lines += [
                f"time    about {duration(self.seconds)} on {self.devices}, "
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
        left, curve, began = replace(left, on_gpu=on_gpu), plan.curves[left.curve], time.monotonic()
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


def estimate_cost(plan: Plan, done: np.ndarray, pool: Pool, workers: int, gpus: int, workers_on_a_gpu: int) -> Cost:
    """Time one worker of the `pool`, and scale that to the trials that the boolean grid `done` leaves.

    The real run would have this many `workers`, of which `gpus` have a GPU. Workers that share a GPU count as one
    device, since together they are no faster than one that has it all.
    """
    while not (suited := [worker for worker, has_gpu in pool.free_workers() if has_gpu or not pool.gpus]):
        pool.collect(0.0, lambda *_: None)
    worker, gpus = suited[0], gpus if pool.gpus else 0
    # Where a sweep would begin on the GPU, one trial might take a CPU longer than the whole sweep takes there.
    uses_cpus = not gpus or not (pool.only_gpus or any(map(is_large, plan.curves)))
    cpu_sampled, on_a_cpu = _sample(plan, ~done, pool, worker, False) if uses_cpus else (0, math.inf)
    gpu_sampled, on_a_gpu = _sample(plan, ~done, pool, worker, True) if gpus else (0, math.inf)
    cards = math.ceil(gpus / workers_on_a_gpu) * (on_a_gpu < on_a_cpu)
    cpus, left = (workers - cards) * uses_cpus, int((~done).sum())
    devices = [f"{count} x {name}" for count, name in ((cards, pool.hardware.get("gpu")), (cpus, "CPU")) if count]
    return Cost(
        int(done.sum()),
        left,
        bool(plan.spec.adaptive),
        max(cpu_sampled, gpu_sampled),
        left / (cards / on_a_gpu + cpus / on_a_cpu),
        " and ".join(devices),
        pool.peak_bytes(worker),
        _disk_bytes(plan, ~done),
    )
