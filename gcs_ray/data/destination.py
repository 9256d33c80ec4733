"""Find out before any work is done whether its result can be written."""

import tempfile
from pathlib import Path

from gcs_ray.runtime.errors import InputError


def require_writable(out: Path) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error}") from None
