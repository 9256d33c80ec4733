"""Choosing trials by the values of their columns, as `--where` does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import as_text, is_baseline, section_of, shown
from gcs_ray.runtime.errors import InputError, require_choice, suggest


def select(frame: pd.DataFrame, where: Mapping[str, object], *, baselines: bool = False) -> pd.DataFrame:
    """Keep the trials that have the given values, as the commands' `--where` does.

    Unlike a pandas filter, it refuses a value that no trial has. A number may be rounded as the tables print it,
    and "none" or None chooses the trials that have no value.

    Args:
        frame: Trials, as `load` returns them.
        where: For each column, one value or a list of them.
        baselines: When choosing among networks, also keep the solvers that have no network, if their signals are
            of the same size.

    Returns:
        Those rows of the frame, with all its columns.

    Raises:
        InputError: If a column or a value does not occur, or no trial has all the values together.

    Examples:
        >>> import gcs_analysis
        >>> frame = gcs_analysis.load("runs/digits")
        >>> chosen = gcs_analysis.select(frame, {"network": "low coherence", "m": [20, 40]})
        >>> chosen["m"].unique().tolist()
        [20, 40]
    """
    kept = np.ones(len(frame), dtype=bool)
    for name, wanted in where.items():
        require_choice("where", name, frame.columns)
        found = _matching(frame[name], wanted, frame.attrs.get("aliases", {}).get(name, {}))
        if baselines and section_of(name) == "network":
            found |= is_baseline(frame) & frame["n"].isin(frame["n"][found]).to_numpy()
        kept &= found
    if where and not kept.any():
        raise InputError(f"no trial has all of {', '.join(f'{k} = {as_text(v)}' for k, v in where.items())}")
    return frame if kept.all() else frame[kept]


def _matching(column: pd.Series, wanted: object, aliases: Mapping[str, str]) -> np.ndarray:
    """Which rows have the wanted value, or one of a list. `aliases` maps other spellings to the column's values."""
    # A list may be a single value, as a network's widths are.
    is_one_value = as_text(wanted) in aliases or _equal(column, wanted).any()
    found = np.zeros(len(column), dtype=bool)
    for value in wanted if isinstance(wanted, list | tuple) and not is_one_value else [wanted]:
        matches = _equal(column, value)
        if not matches.any():
            matches = _equal(column, aliases.get(as_text(value), value))
        if not matches.any():
            present = [shown(other) for other in column.drop_duplicates().head(40)]
            raise InputError(f"no trial has {column.name} = {as_text(value)}. {suggest(value, present)}")
        found |= matches
    return found


def _equal(column: pd.Series, value: Any) -> np.ndarray:
    """Which rows have this value. It may be given as text, as it is on the command line."""
    if as_text(value) in ("none", "null") and column.isna().any():  # As tables show an option that a cell lacks.
        return (column.isna() | (column.astype(object) == "none")).to_numpy()
    if column.dtype.kind == "b":
        return (column.map(as_text) == as_text(value).lower()).to_numpy(dtype=bool)
    if column.dtype.kind not in "iuf":
        return (column == as_text(value)).to_numpy(dtype=bool)
    try:
        number = float(value)
    except (TypeError, ValueError):
        return np.zeros(len(column), dtype=bool)
    exact = (column == number).to_numpy()
    if exact.any():
        return exact
    # Tables and figures round, and what they show should be enough to select by.
    return column.isin([other for other in column.unique() if shown(other) == shown(number)]).to_numpy()
