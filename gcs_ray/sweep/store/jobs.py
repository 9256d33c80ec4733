"""The records of the jobs that were submitted for an output.

A job is known by the time of its submission. Whoever submits it writes jobs/TIME.json, and the job itself writes
jobs/TIME.state.json, so neither can overwrite the other.
"""

import contextlib
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.progress import duration
from gcs_ray.storage.output import JOBS, Output

_SCHEDULERS = {"ray": "Ray Jobs", "slurm": "Slurm", "kuberay": "KubeRay"}
# Ray gives up on a job that has not started within this time.
_SECONDS_IN_RAYS_QUEUE = 900


@dataclass(frozen=True)
class JobRecord:
    """What an output knows of one job.

    Attributes:
        asked_at: When it was submitted, in Unix time.
        to: "ray", "slurm" or "kuberay".
        name: Its name in the scheduler.
        id: Its id there; empty until a script or manifest that was only printed has started.
        address: For Ray Jobs, the dashboard's URL.
        state: "printed", "queued", "started", "finished", "stopped", "refused", "failed" or "gone".
        problem: Why it was refused, or failed.
    """

    asked_at: float
    to: str = ""
    name: str = ""
    id: str = ""
    address: str = ""
    state: str = "queued"
    problem: str = ""

    def __str__(self) -> str:
        place = " ".join(filter(None, [_SCHEDULERS.get(self.to), self.id or self.name, self.address]))
        state = {"printed": "printed, and not started yet", "gone": "cancelled, or died"}.get(self.state, self.state)
        age = duration(max(time.time() - self.asked_at, 0))
        return f"{place}, submitted {age} ago: {state}{f' ({self.problem})' if self.problem else ''}"


def _file(asked_at: float, part: str = "") -> str:
    return f"{JOBS}/{asked_at:.6f}{part}.json"


def record_job(output: Output, job: JobRecord) -> None:
    output.write_json(_file(job.asked_at), {name: value for name, value in vars(job).items() if value})


def note_stopped(out: str, asked_at: float) -> None:
    """Record that a job was stopped before it could say so itself, if this machine can reach its output."""
    with contextlib.suppress(OSError, InputError):
        output = Output(out)
        if output.exists(_file(asked_at)) and not output.exists(_file(asked_at, ".state")):
            output.write_json(_file(asked_at, ".state"), {"asked_at": asked_at, "state": "stopped"})


@contextlib.contextmanager
def tracked(out: str | None, asked_at: float | None) -> Iterator[None]:
    """If the block is a job's run, record that it has started and how it ends."""

    def note(state: str, problem: str = "") -> None:
        if out and asked_at is not None:
            slurm = {"id": os.environ["SLURM_JOB_ID"]} if "SLURM_JOB_ID" in os.environ else {}
            # An output that cannot be written to is the run's to report.
            with contextlib.suppress(OSError, InputError):
                record = {"asked_at": asked_at, "state": state, "problem": problem.partition("\n")[0], **slurm}
                Output(out).write_json(_file(asked_at, ".state"), record)

    note("started")
    try:
        yield
    except (SystemExit, KeyboardInterrupt):
        note("stopped")
        raise
    except Exception as error:
        note("refused" if isinstance(error, InputError) else "failed", str(error))
        raise
    note("finished")


def _in_slurm() -> dict[tuple[str, str], str] | None:
    """The state of each job in Slurm's queue, by its id and name; None if this machine cannot ask."""
    try:
        words = ["squeue", "--noheader", "--all", "--format=%i %T %j"]
        listed = subprocess.run(words, capture_output=True, text=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return {(id_, name): state for id_, state, name in (line.split(" ", 2) for line in listed.splitlines())}


def _as_it_is_now(job: JobRecord, queue: dict[tuple[str, str], str] | None) -> JobRecord:
    """A job cannot itself record that it was requeued, killed, or cancelled before it started."""
    if job.to == "ray" and job.state == "queued" and time.time() > job.asked_at + _SECONDS_IN_RAYS_QUEUE:
        return replace(job, state="gone")
    if queue is None or job.to != "slurm" or not job.id:
        return job
    if (job.id, job.name) not in queue:
        return replace(job, state="gone") if job.state in ("queued", "started") else job
    if queue[job.id, job.name] not in ("RUNNING", "COMPLETING"):
        return replace(job, state="queued")
    return replace(job, state="started") if job.state == "queued" else job


def recorded_jobs(output: Output) -> list[JobRecord]:
    """The output's jobs, oldest first. No address in a record is contacted, since it would be sent Ray's token."""
    known, merged = {field.name for field in fields(JobRecord)}, defaultdict[float, dict[str, Any]](dict)
    for name in (name for name in output.files(JOBS) if name.endswith(".json")):
        if isinstance((record := output.read_record(name)).get("asked_at"), float):
            # The submitter's id comes first: a Ray cluster may itself run inside a Slurm job.
            submitted = merged[record["asked_at"]]
            submitted |= {key: record[key] for key in known & record.keys() if not (key == "id" and key in submitted)}
    jobs = [JobRecord(**record) for _, record in sorted(merged.items())]
    queue = _in_slurm() if any(job.to == "slurm" and job.state != "finished" for job in jobs) else None
    return [_as_it_is_now(job, queue) for job in jobs]
