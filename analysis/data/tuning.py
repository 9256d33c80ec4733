"""Tuned curves. The sweep has chosen an option's value for each m, so in the reported trials it is no axis."""

import pandas as pd

from gcs_analysis.data.axes import ACCELERATION, shown
from gcs_ray.core.schema import TUNED_PREFIX

_SOLVER = "solver_"


def _chosen(cells: pd.DataFrame, column: str) -> pd.Series:
    """Which cells are reported with a value of this column that tuning chose."""
    return _is_tuned(cells, column) & (cells["planned"] > cells["tuning"])


def _is_tuned(cells: pd.DataFrame, column: str) -> pd.Series:
    return cells["tuned"].map(lambda names: column in names.split()).astype(bool)


def _tuned_columns(cells: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(column for names in cells["tuned"].unique() for column in names.split()))


def tuning_notes(cells: pd.DataFrame) -> list[str]:
    """What was tuned, and where a better value may lie beyond those that were tried."""
    columns = _tuned_columns(cells)
    names = ", ".join(column.removeprefix(_SOLVER) for column in columns)
    notes = [f"Tuned on other signals, for each curve and m: {names}."] * bool(columns)
    for column in (column for column in columns if cells[column].dtype.kind in "iuf"):
        tried = cells[column].where(_is_tuned(cells, column)).groupby(cells["solver"], observed=True)
        # Nothing lies beyond a weight of zero.
        ends = {"smallest": tried.transform("min").replace(0, float("nan")), "largest": tried.transform("max")}
        for end, values in ends.items():
            for solver, own in cells[_chosen(cells, column) & (cells[column] == values)].groupby(
                "solver", observed=True
            ):
                axis = ACCELERATION if ACCELERATION in own and own[ACCELERATION].notna().all() else "m"
                places = ", ".join(map(shown, sorted(own[axis].unique())))
                notes.append(
                    f"The best {column.removeprefix(_SOLVER)} of {solver} is the {end} that was tried, at "
                    f"{axis.removeprefix('measurement_')} {places}."
                )
    return notes


def as_reported(cells: pd.DataFrame) -> pd.DataFrame:
    """With each chosen value moved from `solver_NAME` to `tuned_NAME`, and `planned` without the trials for tuning."""
    changed = {"planned": (cells["planned"] - cells["tuning"]).clip(lower=0)}
    for column in _tuned_columns(cells):
        chosen = _chosen(cells, column)
        changed[f"{TUNED_PREFIX}{column.removeprefix(_SOLVER)}"] = cells[column].where(chosen)
        changed |= {
            name: changed.get(name, cells[name]).mask(chosen) for name in (column, "solver_args") if name in cells
        }
    return cells.assign(**changed)
