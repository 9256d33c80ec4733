"""Copy a spec and all that it names into one folder, from which a job elsewhere runs the same trials."""

import io
from functools import cache
from pathlib import Path

import numpy as np
import tomli_w

from gcs_ray.core.files import write_atomically
from gcs_ray.core.inputs import Input
from gcs_ray.sweep.spec.reading import Spec
from gcs_ray.usercode.bundle import Code


def snapshot(spec: Spec, folder: Path) -> Path:
    """Write the copy, and return its spec file. Weights and code keep their names, which default labels use."""

    @cache
    def locate(found: Input) -> str:
        if found.path is None:
            return found.reference
        home = f"inputs/{found.digest}"
        if isinstance(found.value, Code):
            reference = found.value.write(folder / home)
            return f"{home}/{reference}" if found.value.sources else reference
        if isinstance(found.value, bytes):
            name, content = found.path.name, found.value
        else:
            np.save(buffer := io.BytesIO(), found.value)
            name, content = "values.npy", buffer.getvalue()
        write_atomically(folder / home / name, content)
        return f"{home}/{name}"

    path = folder / "spec.toml"
    write_atomically(path, tomli_w.dumps(spec.document(locate)).encode())
    return path
