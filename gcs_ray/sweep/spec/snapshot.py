"""Copy a spec and all that it names into one folder, from which a job elsewhere runs the same trials."""

import json
import os
import shutil
from collections.abc import Collection
from functools import cache
from pathlib import Path

import tomli_w

from gcs_ray.data.places import files_at
from gcs_ray.options.inputs import ORIGINALS, PICKLED, Input, pickled
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.files import write_atomically
from gcs_ray.runtime.remote import is_uri, with_companions
from gcs_ray.sweep.spec.reading import Spec
from gcs_ray.usercode.bundle import Code

SPEC_FILE = "spec.toml"


def named_files(spec: Spec) -> list[Input]:
    """The spec's inputs that are files or folders on this machine, other than code."""
    parts = (part for found in spec.inputs for part in found.parts or [found])
    return [part for part in parts if part.path and not part.is_code and not is_uri(part.reference)]


def files_of(found: Input) -> list[Path]:
    """The files that one of the `named_files` consists of."""
    assert found.path
    places = [Path(name) for name in with_companions(str(found.path))]
    return [Path(str(file.path)) for place in places if place.exists() for file in files_at(place)]


def _mirrored(path: Path) -> str:
    """A copy's place. It keeps the names of the folders above it, since items are named and grouped by them."""
    return f"inputs{os.path.normpath(path)}"


def _copy(found: Input, folder: Path) -> str:
    """Write one input under `folder`, and return the text that names it from there."""
    home = f"inputs/{found.digest}"
    if found.is_live:
        write_atomically(folder / f"{home}.pickle", pickled(found))
        return f"{PICKLED}{home}.pickle"
    if isinstance(found.value, Code):
        reference = found.value.write(folder / home)
        return f"{home}/{reference}" if found.value.sources else reference
    assert found.path
    if isinstance(found.value, bytes):
        write_atomically(folder / home / found.path.name, found.value)
        return f"{home}/{found.path.name}"
    for file in files_of(found):
        (copy := folder / _mirrored(file)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    # What follows the path in a reference chooses one array of a file.
    return _mirrored(found.path) + found.reference.partition(str(found.path))[2]


def snapshot(spec: Spec, folder: Path, in_place: Collection[Input] = ()) -> Path:
    """Write the copy, and return its spec file. Files on S3, and those `in_place`, are named but not copied."""
    originals: dict[str, str] = {}

    @cache
    def locate(found: Input) -> str | list[str]:
        if found.parts:
            return [str(locate(part)) for part in found.parts]
        is_named_only = found in in_place or is_uri(found.reference) or found.path is None
        if is_named_only and not found.is_live:
            return found.reference
        originals[text := _copy(found, folder)] = found.reference
        return text

    document = spec.document(locate)  # type: ignore[arg-type]
    # These defaults follow from the priors and the data, so the job works them out.
    for field in {"solvers", "trials"} - spec.settings.model_fields_set:
        document.pop(field, None)
    try:
        text = tomli_w.dumps(document)
    except TypeError as error:
        raise InputError(f"the spec cannot be written down for a job: {error}") from None
    write_atomically(folder / ORIGINALS, json.dumps(originals, indent=2).encode())
    write_atomically(folder / SPEC_FILE, text.encode())
    return folder / SPEC_FILE
