"""The files that a user's code is given."""

import hashlib
import tempfile
from functools import cache
from pathlib import Path

from gcs_ray.runtime.files import write_atomically


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def file_digest(path: Path) -> str:
    """The `bytes_digest` of a file's content, or an empty string if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
    except OSError:
        return ""


@cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gcs-inputs-")


def local_path(path: Path, content: bytes) -> Path:
    """A path on this machine to a file with this content.

    It is `path` itself if that holds the content. Otherwise it is a copy of the same name, which lasts as long as the
    process.
    """
    digest = bytes_digest(content)
    if file_digest(path) != digest:
        path = Path(_private_folder().name, digest, path.name)
        if not path.exists():
            write_atomically(path, content)
    return path
