"""How far a sweep has come, from its files alone. Nothing is written, so it may be running elsewhere."""

import os
import time
from dataclasses import dataclass

import numpy as np

from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.progress import duration
from gcs_ray.storage.output import MANIFEST, PLAN, Output
from gcs_ray.sweep.store.jobs import JobRecord, recorded_jobs
from gcs_ray.sweep.store.results import Store

# A run that has been silent for this long is taken to have been killed.
SILENT_SECONDS = 60
_ENDED_JOBS_SHOWN = 5


@dataclass(frozen=True)
class Status:
    """What `gcs-ray status` prints.

    Attributes:
        rate: The latest run's trials a second, if known.
        silent: The seconds since the latest run's last heartbeat; None if that run has recorded its end.
        damaged: A message for each result file that cannot be read.
        slow: A message for each batch that is taking unusually long.
        jobs: The jobs that were submitted for the output, oldest first.
        has_plan: Whether any run has started. If not, there is nothing to count.
    """

    done: int = 0
    failed: int = 0
    left: int = 0
    rate: float | None = None
    silent: float | None = None
    damaged: tuple[str, ...] = ()
    slow: tuple[str, ...] = ()
    jobs: tuple[JobRecord, ...] = ()
    has_plan: bool = True

    def __str__(self) -> str:
        latest = self.jobs[-_ENDED_JOBS_SHOWN:]
        jobs = [f"job     {job}" for job in self.jobs if job.state in ("queued", "started") or job in latest]
        is_queued = any(job.state == "queued" for job in self.jobs)
        if not self.has_plan:
            return "\n".join([f"state   {'queued' if is_queued else 'no trial has been computed yet'}", *jobs])
        lines = [f"done    {self.done:,}", f"failed  {self.failed:,}", f"left    {self.left:,}"]
        again = "run the same command again to go on"
        if is_queued and (self.silent is None or self.silent >= SILENT_SECONDS):
            state = "queued; the counts are those of the last run"
        elif not self.left:
            state = f"finished with errors; {again}" if self.failed else "finished"
        elif self.silent is None:
            state = f"stopped; {again}"
        elif self.silent < SILENT_SECONDS:
            state = f"running, last heard from {duration(self.silent)} ago"
        else:
            state = f"silent for {duration(self.silent)}; if it was killed, {again}"
        if self.left:
            eta = self.rate and f"{duration(self.left / self.rate)} at {self.rate:,.1f} trials a second"
            lines.append(f"ETA     {eta or 'not known yet'}")
        return "\n".join([*lines, f"state   {state}", *jobs, *(f"slow    {one}" for one in self.slow), *self.damaged])


def status(out: str | os.PathLike[str]) -> Status:
    output = Output(out)
    if (jobs := tuple(recorded_jobs(output))) and not output.exists(PLAN):
        return Status(jobs=jobs, has_plan=False)
    output.require_sweep()
    if not output.exists(PLAN):
        raise InputError(f"{output.where(PLAN)} is missing; `gcs-ray run` writes it when it starts")
    plan, store = output.read_table(PLAN), Store(output, output.read_record(MANIFEST).get("metrics"))
    damaged = store.scan()
    cell_ids, trials = plan["cell_id"].to_pylist(), np.array(plan["trials"].to_pylist())
    wanted = np.arange(trials.max()) < trials[:, None]
    done = store.has(cell_ids, trials.max(), scored=True) & wanted
    failed = store.has(cell_ids, trials.max(), errors=True) & wanted & ~done
    latest = next((record for name in reversed(output.run_files()) if (record := output.read_record(name))), {})
    silent = max(time.time() - latest["heartbeat"], 0) if latest.get("state") == "running" else None
    slow = tuple(latest.get("slow", ())) if silent is not None else ()
    counts = int(done.sum()), int(failed.sum()), int((wanted & ~done & ~failed).sum())
    return Status(*counts, latest.get("trials_per_second"), silent, tuple(damaged.values()), slow, jobs)
