"""The trials of a tuned sweep. The first trials of a cell may serve for tuning, and the others are reported.

In the table of cells, "tuning" is the number of those first trials, and "tuned" names the columns that were tuned,
with spaces between them. Tuning chooses an option's value for each m, so among the reported trials it is no axis.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from gcs_analysis.data.axes import amount_axis, shown
from gcs_ray.storage.schema import TUNED_PREFIX

_SOLVER = "solver_"
_CURVE = ("network", "measurement", "solver")


def keep_tuning_or_reported(
    cells: pd.DataFrame, pieces: list[pa.Table], tuning: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Keep in `pieces` only the rows that served for `tuning`, or else only the others. The list is changed in place.

    Returns the cells as they describe those rows, and notes for the reader.
    """
    planned, done = cells["tuning"].to_numpy(), 0
    if tuning or planned.any():
        for index, piece in enumerate(pieces):
            served = piece["trial"].to_numpy() < planned[piece["cell"].to_numpy()]
            pieces[index] = piece.filter(served == tuning)
            done += served.sum()
    if tuning:
        return cells.assign(planned=planned), ["These are the trials on which options were tuned."]
    notes = _notes(cells, done >= planned.sum())
    if done < planned.sum():
        notes.append(f"Unfinished: {planned.sum() - done:,} trials for tuning to go.")
    return _as_reported(cells), notes


def _tuned_columns(cells: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(column for names in cells["tuned"].unique() for column in names.split()))


def _is_tuned(cells: pd.DataFrame, column: str) -> pd.Series:
    return cells["tuned"].map(lambda names: column in names.split()).astype(bool)


def _is_chosen(cells: pd.DataFrame, column: str) -> pd.Series:
    """Which cells have the value of this column that tuning chose. Only they get more trials than tuning needs."""
    return _is_tuned(cells, column) & (cells["planned"] > cells["tuning"])


def _notes(cells: pd.DataFrame, is_done: bool) -> list[str]:
    """What was tuned, and where a better value may lie beyond those that were tried."""
    if not (columns := _tuned_columns(cells)):
        return []
    names = [column.removeprefix(_SOLVER) for column in columns]
    notes = [f"Tuned on other signals, for each curve and m: {', '.join(names)}."]
    tuned = cells[cells["tuned"] != ""]
    has_winner = (tuned["planned"] > tuned["tuning"]).groupby([tuned[name] for name in (*_CURVE, "m")], observed=True)
    if is_done and (count := (~has_winner.any()).sum()):
        notes.append(f"Tuning found no finite score, so nothing is reported, for {count:,} of the curves' points.")
    for column, name in zip(columns, names, strict=True):
        if cells[column].dtype.kind not in "iuf":
            continue
        tried = cells[column].where(_is_tuned(cells, column)).groupby(cells["solver"], observed=True)
        # No smaller value than zero could have been tried.
        ends = {"smallest": tried.transform("min").replace(0, np.nan), "largest": tried.transform("max")}
        for end, values in ends.items():
            at_end = cells[_is_chosen(cells, column) & (cells[column] == values)]
            for solver, own in at_end.groupby("solver", observed=True):
                axis = amount_axis(own)
                places = f"{axis.removeprefix('measurement_')} {', '.join(map(shown, sorted(own[axis].unique())))}"
                notes.append(f"The best {name} of {solver} is the {end} that was tried, at {places}.")
    return notes


def _as_reported(cells: pd.DataFrame) -> pd.DataFrame:
    """Move each chosen value from `solver_NAME` to `tuned_NAME`, and take the trials for tuning out of `planned`."""
    changed = {"planned": (cells["planned"] - cells["tuning"]).clip(lower=0)}
    for column in _tuned_columns(cells):
        chosen = _is_chosen(cells, column)
        changed[f"{TUNED_PREFIX}{column.removeprefix(_SOLVER)}"] = cells[column].where(chosen)
        for name in (column, "solver_args"):
            if name in cells:
                changed[name] = changed.get(name, cells[name]).mask(chosen)
    return cells.assign(**changed)
