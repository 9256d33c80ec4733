"""Give every axis that varies a role in a figure: a coordinate, the lines, or the panels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import distinct, free_axes, levels, require_axes, shown
from gcs_analysis.data.trials import Trials
from gcs_ray.core.errors import InputError
from gcs_ray.core.figure import Figure

# Unasked, a figure gets no more lines and panels than can be read. Asked, it gets what can be drawn.
_LINES, _PANELS, _MOST_LINES, _MOST_PANELS = 8, 12, 60, 64
_BLOCKS = 4


@dataclass(frozen=True)
class Layout:
    """The rows that a figure shows, and their roles. `y` is empty for curves, which show a score."""

    trials: Trials
    x: str
    y: list[str]
    hue: list[str]
    row: list[str]
    col: list[str]
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        return [*self.row, *self.col, *self.hue, *self.y, self.x]


def arrange(trials: Trials, figure: Figure, one_panel: bool = False) -> Layout:
    trials = trials.where(figure.where)
    cells = trials.cells
    asked = {"x": figure.x, "y": None if figure.kind == "curves" else figure.y}
    asked |= {"hue": figure.hue, "row": figure.row, "col": figure.col}
    roles = {role: [column] if column else [] for role, column in asked.items()}
    for role, columns in (*roles.items(), ("pool", figure.pool)):
        require_axes(cells, role, columns)

    def free() -> list[str]:
        return readable_axes(cells, [*(c for columns in roles.values() for c in columns), *figure.pool])

    if not roles["x"]:
        unused = [name for name in ("m", "solver", "network") if name not in [*asked.values(), *figure.pool]]
        numbers = [] if figure.kind == "images" and "m" in unused else numeric_axes(cells, free())
        roles["x"] = (numbers or (unused if figure.kind == "images" else free() + unused) or ["signal"])[:1]
    if figure.kind == "phase" and not roles["y"]:
        roles["y"] = (numeric_axes(cells, free()) or free())[:1]
        if not roles["y"]:
            raise InputError(f"a phase portrait needs two axes, and only {roles['x'][0]} varies")

    notes = []
    for column in roles["x"] + (roles["y"] if figure.kind == "phase" else []):
        known = cells[column].notna()
        if not known.any():
            raise InputError(f"no trial has a value of {column}")
        if not known.all():
            notes.append(f"Not shown: {(~known).sum():,} of {len(cells):,} cells, which have no {column}.")
            cells = cells[known]

    inner = {"curves": "hue", "images": "y"}.get(figure.kind)
    inner = inner if inner and not roles[inner] else None
    while axes := free():
        axis = axes[0]
        panels = distinct(cells, [*roles["row"], *roles["col"], axis])
        lines = distinct(cells, [*roles[inner], axis]) if inner else np.inf
        if inner and lines <= (_MOST_LINES if one_panel else _LINES) and (one_panel or not roles[inner]):
            roles[inner].append(axis)
        elif one_panel:
            raise InputError(f"{axis} varies, and one Axes has no room for it: fix it with where, or pool it")
        elif panels <= (_BLOCKS if figure.kind == "images" else _PANELS):
            roles["row" if roles["col"] else "col"].append(axis)
        elif inner and lines <= (_LINES if roles[inner] else 3 * _LINES):
            roles[inner].append(axis)
        else:
            values, place = levels(cells, [axis])
            notes.append(f"Only {axis} = {shown(values[axis][0])} is shown, of {len(values):,} values.")
            cells = cells[place == 0]

    for columns, most in (
        (roles["row"] + roles["col"], 1 if one_panel else _MOST_PANELS),
        (roles["hue"], _MOST_LINES),
    ):
        if (count := distinct(cells, columns)) > most:
            raise InputError(f"{' and '.join(columns)}: {count} values, with room for {most}. Choose with where")
    return Layout(trials.in_cells(cells), roles["x"][0], roles["y"], roles["hue"], roles["row"], roles["col"], notes)


def readable_axes(cells: pd.DataFrame, given: list[str]) -> list[str]:
    """The free axes, with a blend known by its coherence where that says as much as its position."""
    axes = free_axes(cells, given)
    if "network_position" in axes and cells["coherence"].notna().all() and "coherence" not in given:
        swapped = ["coherence" if axis == "network_position" else axis for axis in axes]
        if distinct(cells, ["coherence"]) == distinct(cells, ["network_position"]):
            return swapped
    return axes


def numeric_axes(cells: pd.DataFrame, axes: list[str]) -> list[str]:
    """Those that can be a coordinate: m first, then in order of how many values they have."""
    counters = ("seed", "variant", "signal_index")
    numbers = [a for a in axes if cells[a].dtype.kind in "iuf" and cells[a].notna().all() and a not in counters]
    return sorted(numbers, key=lambda axis: (axis != "m", -cells[axis].nunique()))
