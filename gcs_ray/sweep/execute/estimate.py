"""`--dry-run`: what a sweep would cost, from a short sample run in this process. Nothing is written."""

import resource
import sys
import time
from dataclasses import dataclass

import numpy as np

from gcs_ray.core.errors import UnfinishedError
from gcs_ray.core.pictures import is_picture
from gcs_ray.core.progress import duration
from gcs_ray.sweep.execute.pool import local_device, one_thread, timed
from gcs_ray.sweep.execute.worker import Worker
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import Plan

SAMPLE_SECONDS = 4.0
LARGEST_SAMPLE = 256
# A compressed row without its latent.
ROW_BYTES = 70


@dataclass(frozen=True)
class Cost:
    done: int
    left: int
    is_adaptive: bool = False
    sampled: int = 0
    worker_seconds: float = 0.0
    worker_bytes: int = 0
    disk_bytes: int = 0

    def describe(self, workers: int) -> str:
        bound = " at most, since the sweep is adaptive" if self.is_adaptive and self.left else ""
        lines = [f"done    {self.done:,} trials", f"left    {self.left:,} trials{bound}"]
        if self.left:
            lines += [
                f"time    about {duration(self.worker_seconds / workers)} on {workers} worker{'s' * (workers > 1)} "
                f"like this machine's, after start-up (from {self.sampled:,} sampled trials)",
                f"memory  about {self.worker_bytes / 2**20:,.0f} MiB a worker",
                f"disk    about {self.disk_bytes / 2**20:,.1f} MiB more",
            ]
        return "\n".join(lines)


def _disk_bytes(plan: Plan, missing: np.ndarray) -> int:
    total = 0
    for index, curve in enumerate(plan.curves):
        rows = missing[plan.cells(index)]
        total += int(rows.sum()) * (ROW_BYTES + 8 * curve.info.k)
        total += int(rows[:, : curve.pictures].sum()) * 8 * curve.info.n * is_picture(curve.info.shape)
    return total


def _sample(plan: Plan, missing: np.ndarray, device: str) -> tuple[int, float]:
    """How many trials were run, and the seconds of one, from batches at random places among those left."""
    worker, left = Worker(plan.curves, device), np.flatnonzero(missing)
    rates, count, spent = [], 0, 0.0
    warm: set[str] = set()
    # Steps of the golden ratio cover the grid evenly, wherever the time runs out.
    for step in range(min(LARGEST_SAMPLE, len(left))):
        place = int(len(left) * ((0.5 + step * 0.6180339887) % 1))
        index = int(np.searchsorted(plan.first_cells, left[place] // missing.shape[1], side="right")) - 1
        curve, first = plan.curves[index], plan.first_cells[index]
        size = 2048 if device != "cpu" else 4 if curve.ignores_batch else curve.trials_at_once(curve.ms[-1])
        cells, trials = np.divmod(left[place : place + size], missing.shape[1])
        own = cells < plan.first_cells[index + 1]
        batch = Batch(index, cells[own] - first, trials[own])
        began = time.monotonic()
        if curve.ignores_batch or not warm:
            # Building the network and compiling happen once, so they stay out of the rate.
            worker.run(Batch(index, batch.cells[:1], batch.trials[:1]))
        rows, seconds = timed(worker, batch)
        if "error" in rows.schema.names:
            raise UnfinishedError(f"A sampled trial failed:\n\n{rows['error'].drop_null()[0]}")
        spent += time.monotonic() - began if curve.solver.kind in warm else seconds
        warm.add(curve.solver.kind)
        rates.append(seconds / len(rows))
        count += len(rows)
        if spent > SAMPLE_SECONDS:
            break
    return count, float(np.mean(rates))


def estimate_cost(plan: Plan, done: np.ndarray, is_finished: bool, gpus: float | None) -> Cost:
    """`done` says which (cell, trial) are stored."""
    if is_finished:
        return Cost(int(done.sum()), 0)
    with one_thread():
        sampled, seconds = _sample(plan, ~done, local_device(gpus))
    left, is_adaptive = int((~done).sum()), bool(plan.spec.adaptive)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(int(done.sum()), left, is_adaptive, sampled, seconds * left, peak, _disk_bytes(plan, ~done))
