"""A few lines that sum up any number of recovered signals."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

_MOST_LISTED = 5


def _spans(measures: Mapping[str, np.ndarray], rows: np.ndarray) -> Iterator[str]:
    """Each measure that these signals have, from its least value to its largest."""
    for name, values in measures.items():
        if len(known := values[rows][~np.isnan(values[rows])]):
            ends = dict.fromkeys(f"{end:.3g}" if 10 <= end < 1000 else f"{end:.2g}" for end in (min(known), max(known)))
            yield f"{name} {' to '.join(ends)}"


def describe(status: ArrayLike, cause: ArrayLike, measures: Mapping[str, ArrayLike]) -> Iterator[str]:
    """A line for each of a few signals, or else for each status; and then one for each cause."""
    statuses, causes = np.atleast_1d(status, cause)
    numbers, count = {name: np.atleast_1d(values) for name, values in measures.items()}, len(statuses)
    if count <= _MOST_LISTED:
        groups = {f"signal {row}: {name}": np.array([row]) for row, name in enumerate(statuses)}
    else:
        rows_of = {name: np.flatnonzero(statuses == name) for name in dict.fromkeys(statuses)}
        groups = {f"{len(rows):,} of {count:,} signals: {name}": rows for name, rows in rows_of.items()}
    for heading, rows in groups.items():
        yield ", ".join([heading, *_spans(numbers, rows)])
    for text in filter(None, dict.fromkeys(causes)):
        rows = np.flatnonzero(causes == text)
        name, listed = statuses[rows[0]], ", ".join([*map(str, rows[:_MOST_LISTED]), "..."][: len(rows)])
        which = f" (signal{'s' * (len(rows) > 1)} {listed})" * (_MOST_LISTED < count != len(rows))
        yield f"{'Note' if name == 'approximate' else 'Warning'}: {len(rows):,} of {count:,} {name}{which}: {text}"
