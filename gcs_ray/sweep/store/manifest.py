"""sweep.json, which records the latest spec, and whether the plan and the figures are up to date with it."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gcs_ray.runtime.errors import InputError
from gcs_ray.storage.identity import digest_of
from gcs_ray.storage.output import FIGURES, MANIFEST, PLAN, DamagedFileError, Output
from gcs_ray.storage.schema import FORMAT
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.spec.reading import Spec


def read_manifest(output: Output) -> dict[str, Any]:
    """The content of sweep.json. It is empty if the file is missing or damaged, since a run writes it again."""
    manifest = output.read_record(MANIFEST)
    if manifest and not {"format", "spec", "labels"} <= manifest.keys():
        raise InputError(f"{output.where(MANIFEST)} was not written by gcs-ray; choose another --out")
    if manifest.get("format", FORMAT) > FORMAT:
        raise InputError(f"{output.where()} has results format {manifest['format']}; upgrade gcs-ray to use it")
    return manifest


def _figure_is_intact(output: Output, name: str) -> bool:
    picture, numbers = f"{FIGURES}/{name}", f"{FIGURES}/{Path(name).stem}.csv"
    try:
        with Image.open(io.BytesIO(output.read(picture))) as image:
            image.verify()
        return output.read(numbers).endswith(b"\n")
    except (OSError, SyntaxError):
        return False


def side_files_are_intact(output: Output, figures: Sequence[str] | None) -> bool:
    """Whether the plan, the records of runs and these `figures` can be read. Format 1 kept no list of figures."""
    try:
        output.read_table(PLAN)
    except (FileNotFoundError, DamagedFileError):
        return False
    has_figures = bool(output.files(FIGURES)) if figures is None else all(_figure_is_intact(output, f) for f in figures)
    return has_figures and 0 < len(output.runs()) == len(output.run_files())


def fingerprint(plan: Plan, wanted: np.ndarray) -> str:
    """A digest of all that the plan's file and the figures depend on. It is recorded once both have been written."""
    cells = sorted(zip(plan.cell_ids, wanted.tolist(), strict=True))
    optional = plan.metrics, plan.spec.settings.style, plan.spec.settings.tune, plan.groupings
    laws = [found.digest for found in plan.spec.laws.values()]
    return digest_of([cells, plan.spec.document()["figures"], *filter(None, optional), *laws])


def input_names(spec: Spec) -> dict[str, str]:
    """For each digest that the results may hold, the name of its file or object, for figures and tables to show."""
    found = [one for entry in spec.all_entries for one in entry.inputs]
    return {digest: one.reference for one in found for digest in (one.digest, one.format_1_name) if digest}
