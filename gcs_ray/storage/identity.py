"""The identity of a cell: all that decides its results. Its id is a hash of this, and its `config` column lists it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from gcs_ray.storage.schema import CELL_ID_LENGTH, LABELS

Options = dict[str, Any]
# These have revisions: the random draws, the standard scores, and the kinds of a curve's four entries.
REVISED_PARTS = ("draws", "scores", *LABELS)
# Beside its own options, an entry's stored identity may hold these: the digest of a kind that is not built in; a count
# of the changes that only recomputing showed; and, from format 2, the digests of the files that its code opened.
KIND_CODE, EDITION, FILES = "kind_code", "edition", "files"


def digest_of(value: object) -> str:
    """A short hash of JSON values, in which the order of a table's keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Identity:
    """All that decides the results of a curve, which is the cells that differ only in m. Labels are no part of it.

    Attributes:
        seed: The sweep's seed.
        options: The options of the network, measurement, signal and solver, under those four names.
        revisions: The revision of each of the `REVISED_PARTS`.
    """

    seed: int
    options: Mapping[str, Options]
    revisions: Mapping[str, int]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The digests of the four entries' options, which are their `Entry.key`."""
        return tuple(digest_of(self.options[section]) for section in LABELS)

    @cached_property
    def _later_revisions(self) -> dict[str, int]:
        """Revision 1 is left out of ids and configs, so that those stored without any revision stay valid."""
        return {f"{part}_revision": self.revisions[part] for part in REVISED_PARTS if self.revisions[part] > 1}

    def cell_id(self, m: int) -> str:
        words = [self.seed, *self.keys, m, *(f"{name}={number}" for name, number in self._later_revisions.items())]
        return hashlib.sha256(" ".join(map(str, words)).encode()).hexdigest()[:CELL_ID_LENGTH]

    @property
    def config(self) -> str:
        """JSON of everything but the measurement's noise, which has a column of its own."""
        flat = {f"{section}_{name}": value for section in LABELS for name, value in self.options[section].items()}
        flat.pop("measurement_noise", None)
        return json.dumps({"seed": self.seed, **flat, **self._later_revisions}, ensure_ascii=False)

    @classmethod
    def from_config(cls, config: str, noise: float | None) -> Self:
        """The identity of a stored row, from its columns `config` and `noise`."""
        flat = json.loads(config) | {"measurement_noise": noise or 0.0}
        revisions = {part: flat.pop(f"{part}_revision", 1) for part in REVISED_PARTS}
        options = {
            section: {name.partition("_")[2]: value for name, value in flat.items() if name.startswith(f"{section}_")}
            for section in LABELS
        }
        return cls(flat["seed"], options, revisions)


def argument_columns(section: str, options: Options) -> Options:
    """The `args` of a user's function as columns of their own: `args.lr` of a solver is `solver_lr`.

    Where that name is taken, as by an option, the column is `solver_args_lr`.
    """
    args = options.get("args")
    taken = {*options, "revision", EDITION, FILES}
    return {
        f"{section}_{'args_' * (name in taken)}{name}": value
        for name, value in (args.items() if isinstance(args, dict) else ())
    }
