"""Find the class behind a `kind`.

One of ours is the file of that name in its section's folder: `kind = "one_bit"` is measurements/one_bit.py. Files
whose names start with an underscore, and subfolders, are helpers. Another package names its kinds as entry points.
"""

import pkgutil
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

from gcs_ray.core.entry import Entry
from gcs_ray.core.errors import InputError, suggest

ENTRY_POINTS = "gcs_ray.kinds"
FOLDERS = {
    "network": "priors",
    "measurement": "measurements",
    "signal": "signals",
    "solver": "solvers",
    "metric": "metrics",
}


@cache
def built_in(section: str) -> tuple[str, ...]:
    modules = pkgutil.iter_modules([str(Path(__file__).parents[1] / FOLDERS[section])])
    return tuple(module.name for module in modules if not (module.ispkg or module.name.startswith("_")))


def _kind_in(module: ModuleType) -> type[Entry]:
    """The one kind that a file defines. A class that another one there extends is only a base."""
    entries = {value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Entry)}
    own = {model for model in entries if model.__module__ == module.__name__}
    kinds = own - {base for model in own for base in model.__mro__[1:]}
    if len(kinds) != 1:
        raise InputError(
            f"{module.__file__} must define one kind, but defines {len(kinds)}. "
            "If it holds helpers, start its name with an underscore"
        )
    return kinds.pop()


def _load(point: metadata.EntryPoint) -> type[Entry]:
    try:
        model = point.load()
    except Exception as error:
        raise InputError(f"the kind {point.name!r} ({point.value}) cannot be loaded: {error!r}") from error
    if not (isinstance(model, type) and issubclass(model, Entry) and hasattr(model, "section")):
        bases = ", ".join(f"gcs_ray.{section.title()}" for section in FOLDERS)
        raise InputError(f"the kind {point.name!r} ({point.value}) must be a subclass of one of {bases}")
    return model


def plugins(section: str, name: str) -> list[metadata.EntryPoint]:
    """The entry points that offer this kind. Only those of that name are imported."""
    return [point for point in metadata.entry_points(group=ENTRY_POINTS, name=name) if _load(point).section == section]


def find_kind(section: str, name: object, argument: str) -> type[Entry]:
    """`argument` is how the user spelt the option, for the message if there is no such kind."""
    if name in built_in(section):
        return _kind_in(import_module(f"gcs_ray.{FOLDERS[section]}.{name}"))
    points = plugins(section, name) if isinstance(name, str) else []
    if len(sources := sorted({point.value for point in points})) > 1:
        raise InputError(f"{argument} = {name!r} is offered by both {sources[0]} and {sources[1]}; uninstall one")
    if not points:
        installed = metadata.entry_points(group=ENTRY_POINTS).names
        others = f" Other packages offer: {', '.join(sorted(installed))}." if installed else ""
        raise InputError(f"{argument} = {name!r} is not known. {suggest(name, built_in(section))}{others}")
    return _load(points[0])


def installed_kinds(section: str) -> dict[str, type[Entry]]:
    """The class of every kind in a section, by name: first ours, and then those of other packages."""
    offered = sorted(name for name in metadata.entry_points(group=ENTRY_POINTS).names if plugins(section, name))
    return {name: find_kind(section, name, "kind") for name in (*built_in(section), *offered)}
