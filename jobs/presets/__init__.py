"""The specs that `gcs-ray run` knows by name."""

import os
from pathlib import Path

from gcs_ray.runtime.errors import InputError, suggest


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def find_spec(source: str | os.PathLike[str]) -> Path:
    """`source` is a file, or the name of a preset."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if str(source) in presets():
        return presets()[str(source)]
    raise InputError(f"{source} is neither a spec file nor a preset. {suggest(source, presets())}")
