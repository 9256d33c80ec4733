"""The plugins that a spec's kinds come from. They are sent to the workers along with gcs-ray itself."""

import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from gcs_ray.options.registry import ENTRY_POINTS, built_in, plugins
from gcs_ray.sweep.spec.reading import Spec


def _entry_points(spec: Spec) -> list[tuple[str, str]]:
    kinds = {(entry.section, entry.kind) for entry in spec.all_entries if entry.kind not in built_in(entry.section)}
    return sorted({(point.name, point.value) for section, kind in kinds for point in plugins(section, kind)})


def plugin_packages(spec: Spec) -> list[Path]:
    """Each plugin's folder or file. One with compiled code is left out, and must be installed on the workers."""
    packages = []
    for name in sorted({value.partition(":")[0].partition(".")[0].strip() for _, value in _entry_points(spec)}):
        module = sys.modules[name]
        path = Path(next(iter(getattr(module, "__path__", ())), module.__file__ or ""))
        if path.suffix == ".py" or (path.is_dir() and not any(path.rglob(f"*{EXTENSION_SUFFIXES[-1]}"))):
            packages.append(path)
    return packages


def entry_points_text(spec: Spec) -> str:
    """An entry_points.txt that offers the spec's kinds from those plugins."""
    return "\n".join([f"[{ENTRY_POINTS}]", *(f"{name} = {value}" for name, value in _entry_points(spec)), ""])
