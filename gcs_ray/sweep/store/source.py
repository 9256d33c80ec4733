"""The default output of a spec, runs/NAME, which two different files of one name must not share by accident."""

import os
from pathlib import Path

from gcs_ray.core.errors import InputError
from gcs_ray.core.output import SOURCE, Output
from gcs_ray.sweep.spec.reading import Spec


def _root(output: Output) -> Path:
    return Path(output.location).expanduser().resolve()


def _earlier_files(output: Output) -> list[Path]:
    """Where the spec that last ran there is: as seen from the output, in case both have moved, and where it was."""
    if source := output.read_record(SOURCE):
        return [_root(output) / source["from_output"], Path(source["path"])]
    # Format 1 recorded only the spec's folder.
    return [Path(run["folder"], f"{_root(output).name}.toml") for run in output.runs()[-1:] if run.get("format") == 1]


def output_for(spec: Spec, out: str | os.PathLike[str] | None) -> Output:
    if out is None and spec.file is None:
        raise InputError('a spec that is not a file needs an output of its own, as in out="runs/first"')
    output = Output(Path("runs", spec.file.stem) if out is None and spec.file else out or ".")
    if output.is_local and _root(output).is_file():
        raise InputError(f"{output.where()} is a file; --out takes a folder or an S3 URI")
    earlier = [file for file in _earlier_files(output) if file.is_file()] if out is None else []
    if earlier and spec.file and not any(file.read_bytes() == spec.file.read_bytes() for file in earlier):
        raise InputError(
            f"{output.where()} is the output of another spec of that name, {earlier[0].resolve()}. "
            f"Give --out a new folder; or, to go on there with this spec, --out {output.where()}"
        )
    return output


def note_source(spec: Spec, output: Output) -> None:
    """A job's copy of a spec lies inside the output, and does not count."""
    if output.is_local and spec.file and not (file := spec.file.resolve()).is_relative_to(_root(output)):
        source = {"path": str(file), "from_output": os.path.relpath(file, _root(output))}
        if output.read_record(SOURCE) != source:
            output.write_json(SOURCE, source)
