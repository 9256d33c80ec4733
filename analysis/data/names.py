"""Readable values, in place of what the results record: digests of files, JSON, and labels that differ by output."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

import pandas as pd

from gcs_ray.storage.identity import Identity
from gcs_ray.storage.schema import LABELS

# For each column, a table from another spelling of a value, such as a file's digest, to the value that is shown.
# `select` accepts either.
Aliases = dict[str, dict[str, str]]
_DIGEST = re.compile(r"\b(?:(?:src|py\d+)-)?[0-9a-f]{20}\b")


def _tail(reference: str, parts: int) -> str:
    """The last parts of a path. A live object is described within angle brackets, and has no path."""
    return reference.strip("<>") if reference.startswith("<") else "/".join(PurePosixPath(reference).parts[-parts:])


def _names_of_digests(digests: Iterable[str], references: Mapping[str, str]) -> dict[str, str]:
    """The shortest names that tell the files behind some digests apart.

    A name is the file's own, with any folders that are needed. Versions of one path are numbered, oldest first.
    """
    order = {digest: place for place, digest in enumerate(references)}
    known = {digest: references.get(digest, "unnamed") for digest in sorted(digests, key=lambda d: order.get(d, -1))}
    places, parts = set(known.values()), 1
    while len({_tail(place, parts) for place in places}) < len(places) and parts < max(map(len, places)):
        parts += 1
    names, seen = {digest: _tail(place, parts) for digest, place in known.items()}, Counter[str]()
    uses = Counter(names.values())
    for digest, name in names.items():
        seen[name] += 1
        names[digest] = name if uses[name] == 1 else f"{name} ({seen[name]})"
    return names


def _plain(value: object, is_inner: bool = False) -> str:
    """An option's value without JSON's quotes and braces."""
    if isinstance(value, dict):
        text = ", ".join(f"{name} = {_plain(inner, True)}" for name, inner in value.items())
        return f"({text})" if is_inner or not value else text
    if isinstance(value, list):
        return f"[{', '.join(_plain(inner, True) for inner in value)}]"
    return value if isinstance(value, str) else json.dumps(value)


def readable(values: Mapping[str, object], references: Mapping[str, str]) -> dict[str, str]:
    """For each stored text of one column, a distinct text without digests or JSON.

    `values` has the value that each stored text stands for, and `references` the file or object behind each digest.
    """
    names = _names_of_digests([digest for text in values for digest in _DIGEST.findall(text)], references)
    texts = {text: _DIGEST.sub(lambda match: names[match[0]], _plain(value)) for text, value in values.items()}
    uses = Counter(texts.values())
    return {text: name if uses[name] == 1 else text for text, name in texts.items()}


def with_one_label_each(cells: pd.DataFrame) -> tuple[pd.DataFrame, list[str], Aliases]:
    """Give the first output's label to a network, measurement, signal or solver that two outputs label differently.

    Returns the cells, a note for each label that was replaced, and those labels as aliases.
    """
    notes: list[str] = []
    aliases: Aliases = {}
    curves = list(zip(cells["config"], cells["noise"].fillna(0), strict=True))
    keys = {curve: Identity.from_config(*curve).keys for curve in set(curves)}
    for place, section in enumerate(LABELS):
        first = cells[[section, "output"]].groupby(pd.Series([keys[c][place] for c in curves])).transform("first")
        differs = (first[section] != cells[section]) & (first["output"] != cells["output"])
        for other, kept in dict.fromkeys(zip(cells[section][differs], first[section][differs], strict=True)):
            notes.append(f"One {section} has two labels in these outputs: {other!r} is shown as {kept!r}.")
            aliases.setdefault(section, {})[other] = kept
        cells = cells.assign(**{section: cells[section].mask(differs, first[section])})
    return cells, notes, aliases
