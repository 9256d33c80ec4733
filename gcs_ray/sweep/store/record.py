"""The record of one start of a sweep: its spec, versions and hardware, and a heartbeat for `status`."""

import hashlib
import io
import os
import platform
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

import filelock
from PIL import Image

from gcs_ray.core.errors import InputError
from gcs_ray.core.output import FIGURES, MANIFEST, PLAN, RUNS, DamagedFileError, Output
from gcs_ray.core.progress import say
from gcs_ray.core.schema import FORMAT
from gcs_ray.sweep.spec.reading import Spec

SECONDS_BETWEEN_BEATS = 5.0
_LIBRARIES = {"gcs-ray", "numba", "numpy", "pyarrow", "ray", "scipy", "torch"}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")),
        platform.machine(),
    )


def versions() -> dict[str, str]:
    # The first on the path is the one that is imported.
    found = {name: one.version for name in sorted(_LIBRARIES) for one in islice(metadata.distributions(name=name), 1)}
    return {"python": platform.python_version(), **found}


def read_manifest(output: Output) -> dict[str, Any]:
    """Empty if there is none, or if it is damaged: the spec and the rows can make it again."""
    manifest = output.read_record(MANIFEST)
    if manifest and not {"format", "spec", "labels"} <= manifest.keys():
        raise InputError(f"{output.where(MANIFEST)} was not written by gcs-ray; choose another --out")
    if manifest.get("format", FORMAT) > FORMAT:
        raise InputError(f"{output.where()} has results format {manifest['format']}; upgrade gcs-ray to use it")
    return manifest


def _is_whole_figure(output: Output, name: str) -> bool:
    picture, numbers = f"{FIGURES}/{name}", f"{FIGURES}/{Path(name).stem}.csv"
    try:
        with Image.open(io.BytesIO(output.read(picture))) as image:
            image.verify()
        return output.read(numbers).endswith(b"\n")
    except (OSError, SyntaxError):
        return False


def companions_are_whole(output: Output, figures: Sequence[str] | None) -> bool:
    """Whether the plan, the records of runs and these `figures` can be read. Format 1 named no figures."""
    try:
        output.read_table(PLAN)
    except (FileNotFoundError, DamagedFileError):
        return False
    has_figures = bool(output.files(FIGURES)) if figures is None else all(_is_whole_figure(output, f) for f in figures)
    return has_figures and 0 < len(output.runs()) == len(output.run_files())


class RunRecord:
    def __init__(self, output: Output, spec: Spec) -> None:
        for name in output.run_files():
            if not output.read_record(name):
                output.set_aside(name, f"{output.where(name)} is damaged.")
        started = datetime.now(UTC)
        self._output, self.name = output, f"{started:%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:6]}"
        self._beaten, self._first, self._computed = 0.0, 0.0, 0
        self._fields: dict[str, Any] = {
            "format": FORMAT,
            "name": self.name,
            "started": started.isoformat(timespec="seconds"),
            "versions": versions(),
            "hardware": {"system": platform.platform(), "processor": processor(), "cpus": os.cpu_count()},
            "spec": spec.document(),
            "has_live_objects": any(found.is_live for found in spec.inputs),
            "folder": str(spec.folder),
            "slow": [],
        }
        if output.is_local:
            place = Path(output.location).expanduser().resolve()
            self._fields["folder_from_output"] = os.path.relpath(spec.folder.resolve(), place)

    def _write(self) -> None:
        self._output.write_json(f"{RUNS}/{self.name}.json", self._fields)

    def note_slow(self, message: str) -> None:
        """For `status` to show. It may be called from another thread, while this one is stuck."""
        self._fields["slow"] = [*self._fields["slow"][-4:], message]
        self._write()

    def clear_slow(self, trials: str) -> None:
        """These trials have a row now."""
        self._fields["slow"] = [message for message in self._fields["slow"] if not message.startswith(trials)]

    def beat(self, computed: int, hardware: Mapping[str, Any], state: str = "running") -> None:
        """`computed` counts this start's trials. The rate is taken from the first of them, leaving start-up out."""
        now = time.time()
        if computed and not self._first:
            self._first, self._computed = now, computed
        self._fields["hardware"] |= hardware
        if state == "running" and now - self._beaten < SECONDS_BETWEEN_BEATS:
            return
        self._beaten = now
        rate = (computed - self._computed) / (now - self._first) if computed > self._computed else None
        self._fields |= {"state": state, "heartbeat": now, "computed": computed, "trials_per_second": rate}
        self._write()


@contextmanager
def exclusive_use(output: Output) -> Iterator[None]:
    """Wait for any other run of this user on this machine and output, so that no work is done twice.

    The lock dies with its process. It is a courtesy: runs on different machines go on together, and the store
    keeps each trial once.
    """
    place = os.path.realpath(Path(output.location).expanduser()) if output.is_local else output.where()
    key = hashlib.sha256(os.fsencode(f"{os.getuid()} {place}")).hexdigest()[:20]
    lock = filelock.FileLock(Path(tempfile.gettempdir(), f"gcs-ray-{key}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        say(f"Another run is writing to {output.where()}; waiting for it to end.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
