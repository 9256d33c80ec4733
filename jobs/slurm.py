"""Submit to Slurm: the bundle is unpacked on the shared disk, and an sbatch script runs it from there."""

import io
import re
import shlex
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from gcs_jobs.bundle import Bundle, make_bundle
from gcs_jobs.job import Job, Nodes, is_uri
from gcs_ray.core.errors import InputError, UnfinishedError
from gcs_ray.sweep.store.source import output_for

# Slurm is asked to warn the job this long before its time limit. It may do so up to a minute earlier still.
NOTICE_SECONDS = 60
# The shortest time limit that leaves a job time to start and make progress before that warning.
LEAST_MINUTES = 4


@dataclass(frozen=True)
class Slurm:
    """`setup` holds lines of shell, and `sbatch` further options of sbatch, each as one word."""

    partition: str | None = None
    account: str | None = None
    time: str | None = None
    setup: tuple[str, ...] = ()
    sbatch: tuple[str, ...] = ()


@dataclass(frozen=True)
class Script:
    """A script for sbatch. Its `text` expects the `bundle` to be unpacked in `folder`, which lies in `home`."""

    text: str
    bundle: Bundle
    home: Path

    @property
    def folder(self) -> Path:
        return self.home / self.bundle.place


def _check_time(time: str) -> None:
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)
    if not match:
        raise InputError(f"--time {time!r} must be minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS, as Slurm takes it")
    days, fields = match[1], [int(field) for field in match[2].split(":")]
    hours, minutes = [*fields, 0][:2] if days or len(fields) == 3 else (0, fields[0])
    if (int(days or 0) * 24 + hours) * 60 + minutes < LEAST_MINUTES:
        raise InputError(
            f"--time {time} leaves no time to work before the requeue; give {LEAST_MINUTES} minutes or more"
        )


def _directive(option: str) -> str:
    """An option, quoted for an #SBATCH line. sbatch, not a shell, reads it: it knows only quotes and backslashes."""
    match = re.fullmatch(r"(--[a-z][a-z-]*)(?:=(.*))?", option)
    if not match or not option.isprintable():
        raise InputError(f"{option!r} cannot be given to sbatch: it must be --NAME or --NAME=VALUE, on one line")
    if re.fullmatch(r"[\w.,:@/+-]*", match[2] or ""):
        return option
    escaped = re.sub(r'["\\]', r"\\\g<0>", match[2])
    return f'{match[1]}="{escaped}"'


def make_script(job: Job, nodes: Nodes, slurm: Slurm, retries: int) -> Script:
    job, cpus = job.placed_on(nodes)
    if slurm.time is not None:
        _check_time(slurm.time)
    # The nodes cannot run from a bucket, so a sweep that writes to one keeps its bundle in the default folder.
    local_output = output_for(job.plan.spec, f"runs/{job.stem}" if is_uri(job.out) else job.out)
    home = Path(local_output.location).expanduser().absolute()
    job = job if is_uri(job.out) else replace(job, out=str(home))
    # A partition's default memory may be too little for workers on GPUs. But if the user passes any --mem option of
    # their own, ours must be left out, since sbatch refuses two.
    needs_memory = nodes.memory or (nodes.gpus and not any(word.startswith("--mem") for word in slurm.sbatch))
    options = {
        "job-name": job.name,
        "partition": slurm.partition,
        "account": slurm.account,
        "time": slurm.time,
        "nodes": nodes.count,
        "ntasks-per-node": 1,
        "cpus-per-task": cpus,
        "gres": nodes.gpus and f"gpu:{nodes.gpus}",
        "mem": needs_memory and f"{job.memory_for(nodes, cpus)}G",
        "signal": f"B:USR1@{NOTICE_SECONDS}",
        "open-mode": "append",
    }
    words = [*(f"--{name}={value}" for name, value in options.items() if value), "--requeue", *slurm.sbatch]
    directives, bundle = [_directive(word) for word in words], make_bundle(job)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gcs_jobs", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quote"] = lambda value: shlex.quote(str(value))
    text = templates.get_template("slurm.sh.j2").render(
        directives=directives,
        programs=Path(sys.executable).parent,
        setup=slurm.setup,
        folder=home / bundle.place,
        python=job.python,
        nodes=nodes.count,
        cpus=cpus,
        gpus=nodes.gpus,
        shared_bytes=bundle.unpacked_bytes,
        command=job.command,
        retries=retries,
    )
    return Script(text, bundle, home)


def stage(script: Script) -> None:
    """Unpack the bundle. Its folder appears by a rename, so one that exists is complete, and is left alone."""
    if script.folder.exists():
        return
    try:
        script.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=script.folder.parent) as scratch:
            zipfile.ZipFile(io.BytesIO(script.bundle.content)).extractall(unpacked := Path(scratch, "job"))
            unpacked.rename(script.folder)
    except OSError as error:
        raise InputError(f"the job's files cannot be written to {script.folder}: {error.strerror}") from error


def submit(script: Script) -> str:
    """Give the script to sbatch. Returns the job's id."""
    text = script.text.encode(errors="surrogateescape")
    try:
        done = subprocess.run(["sbatch", "--parsable"], input=text, capture_output=True, check=False)
    except FileNotFoundError:
        raise InputError("there is no sbatch on this machine; submit from a login node of the cluster") from None
    sys.stderr.write(done.stderr.decode(errors="replace"))
    if done.returncode:
        raise UnfinishedError("sbatch did not accept the job")
    return done.stdout.decode().strip().partition(";")[0]
