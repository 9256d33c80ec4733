"""A temporary folder for Ray that other users cannot enter. One that a killed run leaves is removed by the next."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

_PREFIX, _LOCK, _INNER = "gcs-", "in-use.lock", "r"
# Ray's socket paths must fit in 107 bytes, which leaves this many for the system's temporary folder.
_LONGEST_PARENT = 20


def _remove_abandoned(parent: Path) -> None:
    """Delete our folders whose lock is free, which means that the process that made them has ended."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            is_ours = not folder.is_symlink() and folder.stat().st_uid == os.getuid() and (folder / _INNER).is_dir()
            if is_ours and (folder / _LOCK).is_file():
                with filelock.FileLock(folder / _LOCK, blocking=False):
                    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def private_scratch() -> Iterator[str]:
    parent = Path(tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_PARENT else "/tmp")
    _remove_abandoned(parent)
    # Ray makes its own folder writable by all, so that one lies inside a private one.
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as folder,
        filelock.FileLock(Path(folder, _LOCK)),
    ):
        Path(folder, _INNER).mkdir()
        yield str(Path(folder, _INNER))
