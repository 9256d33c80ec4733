"""Choose a spec's output. The default is runs/NAME, which two different spec files of one name must not share."""

import os
from pathlib import Path

from gcs_ray.runtime.errors import InputError
from gcs_ray.storage.output import SOURCE, Output
from gcs_ray.sweep.spec.reading import Spec


def _earlier_files(output: Output) -> list[Path]:
    """Where the spec that last ran here may be: relative to the output, in case both moved, or at its old path."""
    if source := output.read_record(SOURCE):
        return [output.folder / source["from_output"], Path(source["path"])]
    # Format 1 recorded only the spec's folder.
    return [Path(run["folder"], f"{output.folder.name}.toml") for run in output.runs()[-1:] if run.get("format") == 1]


def output_for(spec: Spec, out: str | os.PathLike[str] | None) -> Output:
    """The output `out`, or else the default one. Raises InputError if the default belongs to another spec."""
    if out is None and spec.file is None:
        raise InputError('a spec that is not a file needs an output of its own, as in out="runs/first"')
    output = Output(Path("runs", spec.file.stem) if out is None and spec.file else out or ".")
    if output.is_local and output.folder.is_file():
        raise InputError(f"{output.where()} is a file; --out takes a folder or an S3 URI")
    earlier = [file for file in _earlier_files(output) if file.is_file()] if out is None else []
    if earlier and spec.file and not any(file.read_bytes() == spec.file.read_bytes() for file in earlier):
        raise InputError(
            f"{output.where()} is the output of another spec of that name, {earlier[0].resolve()}. "
            f"Give --out a new folder; or, to go on there with this spec, --out {output.where()}"
        )
    return output


def note_source(spec: Spec, output: Output) -> None:
    """Record which spec file runs in this output. A job's copy of a spec, which lies inside it, is not recorded."""
    if output.is_local and spec.file and not (file := spec.file.resolve()).is_relative_to(output.folder):
        source = {"path": str(file), "from_output": os.path.relpath(file, output.folder)}
        if output.read_record(SOURCE) != source:
            output.write_json(SOURCE, source)
