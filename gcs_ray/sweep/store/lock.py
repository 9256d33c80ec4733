"""A lock that keeps two runs on one machine from computing the same trials."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from gcs_ray.runtime.progress import say
from gcs_ray.storage.output import Output


@contextmanager
def exclusive_use(output: Output) -> Iterator[None]:
    """Wait until no other run of this user on this machine is using the output, and hold it for the block.

    The lock is released when its process ends, however that happens. It only saves work: runs on different machines
    can write to one output together, and the store still keeps each trial once.
    """
    place = output.folder if output.is_local else output.where()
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
