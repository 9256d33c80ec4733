"""Give every axis that varies a role in a figure: a coordinate, the lines, or the panels."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import amount_axis, distinct, free_axes, is_baseline, levels, part_of, require_axes, shown
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import method_axes
from gcs_ray.core.errors import InputError
from gcs_ray.core.figure import Figure

# Unasked, a figure gets no more lines and panels than can be read. Asked, it gets what can be drawn.
_LINES, _METHODS, _PANELS, _MOST_LINES, _MOST_PANELS = 8, 12, 12, 60, 64
_BLOCKS, _MOST_PAGES = 4, 20
Roles = dict[str, list[str]]


@dataclass(frozen=True)
class Layout:
    """The rows that a figure shows, and their roles.

    `y` is empty where a score is shown, and so is `x` where it counts iterations or seconds. In `trials` a baseline may
    stand once for each network; `counted` has each trial once.
    """

    trials: Trials
    counted: Trials
    x: str
    y: list[str]
    hue: list[str]
    row: list[str]
    col: list[str]
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        return [*self.row, *self.col, *self.hue, *self.y, *[self.x] * bool(self.x)]

    def in_cells(self, cells: pd.DataFrame) -> "Layout":
        counted = self.counted.cells[self.counted.cells["cell_id"].isin(cells["cell_id"])]
        return replace(self, trials=self.trials.in_cells(cells), counted=self.counted.in_cells(counted))


def _free(cells: pd.DataFrame, roles: Roles, figure: Figure) -> list[str]:
    return readable_axes(cells, [*(column for columns in roles.values() for column in columns), *figure.pool])


def _choose_coordinates(cells: pd.DataFrame, roles: Roles, figure: Figure) -> None:
    if not roles["x"] and figure.kind != "convergence":
        taken = [figure.y, figure.hue, figure.row, figure.col, *figure.pool]
        free, amount = _free(cells, roles, figure), amount_axis(cells)
        unused = [name for name in (amount, "solver", "network") if name not in taken]
        numbers = [] if figure.kind == "images" and amount in unused else numeric_axes(cells, free)
        roles["x"] = (numbers or (unused if figure.kind == "images" else free + unused) or ["signal"])[:1]
    if figure.kind == "phase" and not roles["y"]:
        free = _free(cells, roles, figure)
        roles["y"] = (numeric_axes(cells, free) or free)[:1]
        if not roles["y"]:
            raise InputError(f"a phase portrait needs two axes, and only {roles['x'][0]} varies")


def _methods(cells: pd.DataFrame, roles: Roles, inner: str, figure: Figure) -> list[str]:
    """The further axes for the lines, where not every solver meets every network and option, as baselines do not.

    Panels for those would each lack some lines.
    """
    chosen, free = roles[inner], method_axes(_free(cells, roles, figure))
    if chosen != method_axes(chosen):
        return []
    of_solvers = [axis for axis in free if part_of(axis) == "solver"]
    in_panels = any(part_of(column) == "network" for role in roles.keys() - {inner} for column in roles[role])
    # With hue = "solver", a solver that has several networks is wanted in a panel for each.
    in_panels |= chosen == ["solver"] and distinct(cells, ["solver", "network"]) > distinct(cells, ["solver"])
    for axes in [of_solvers] if in_panels else [free, of_solvers]:
        columns = [*chosen, *axes]
        count = distinct(cells, columns)
        if count <= _METHODS and count < math.prod(distinct(cells, [column]) for column in columns):
            return axes
    return []


def arrange(trials: Trials, figure: Figure, one_panel: bool = False, overflow: bool = False) -> Layout:
    """An axis for which there is no room is cut to its first value; or with `overflow`, it gives more panels."""
    counted = trials.where(figure.where)
    asked = {"x": None if figure.kind == "convergence" else figure.x, "y": None if figure.has_lines else figure.y}
    asked |= {"hue": figure.hue, "row": figure.row, "col": figure.col}
    roles = {role: [column] if column else [] for role, column in asked.items()}
    for role, columns in (*roles.items(), ("pool", figure.pool)):
        require_axes(counted.cells, role, columns)
    trials = counted.beside_each_network(figure.pool)
    _choose_coordinates(trials.cells, roles, figure)

    inner = "hue" if figure.has_lines else "y" if figure.kind == "images" else None
    is_chosen = not inner or bool(roles[inner])
    if inner:
        if more := _methods(counted.cells, roles, inner, figure):
            roles[inner] = method_axes(roles[inner] + more)
        outer = [column for role in roles.keys() - {inner} for column in roles[role]]
        if "network" in map(part_of, roles[inner]) and "network" not in map(part_of, outer):
            trials = counted

    cells, notes = trials.cells, []
    for column in roles["x"] + (roles["y"] if figure.kind == "phase" else []):
        known = cells[column].notna()
        if not known.any():
            raise InputError(f"no trial has a value of {column}")
        if not known.all():
            notes.append(f"Not shown: {(~known).sum():,} of {len(cells):,} cells, which have no {column}.")
            cells = cells[known]

    inner = None if is_chosen else inner
    compares_methods = figure.kind == "convergence" or is_baseline(counted.cells).any()
    while axes := _free(cells, roles, figure):
        axis = (method_axes(axes) or axes)[0] if compares_methods else axes[0]
        panels = distinct(cells, [*roles["row"], *roles["col"], axis])
        lines = distinct(cells, [*roles[inner], axis]) if inner else np.inf
        has_panels = panels <= (_BLOCKS if figure.kind == "images" else _PANELS)
        if inner and lines <= (_MOST_LINES if one_panel else _LINES) and (one_panel or not roles[inner]):
            roles[inner].append(axis)
        elif one_panel:
            raise InputError(f"{axis} varies, and one Axes has no room for it: fix it with where, or pool it")
        elif not has_panels and inner and lines <= (_LINES if roles[inner] or inner == "y" else 3 * _LINES):
            roles[inner].append(axis)
        elif has_panels or overflow:
            roles["row" if roles["col"] else "col"].append(axis)
        else:
            values, place = levels(cells, [axis])
            notes.append(f"Only {axis} = {shown(values[axis][0])} is shown, of {len(values):,} values.")
            cells = cells[place == 0]

    for columns, most in (
        (roles["row"] + roles["col"], 1 if one_panel else np.inf if overflow else _MOST_PANELS),
        (roles["hue"], _MOST_LINES),
    ):
        if (count := distinct(cells, columns)) > most:
            raise InputError(f"{' and '.join(columns)}: {count} values, with room for {most}. Choose with where")
    x = "".join(roles["x"])
    return Layout(trials, counted, x, roles["y"], roles["hue"], roles["row"], roles["col"], notes).in_cells(cells)


def pages(trials: Trials, figure: Figure) -> list[Layout]:
    """The figure with all its cells, spread over as many pages as its panels need."""
    whole, room = arrange(trials, figure, overflow=True), _BLOCKS if figure.kind == "images" else _PANELS
    panels = whole.row + whole.col
    keys, panel = levels(whole.trials.cells, panels)
    if (count := math.ceil(len(keys) / room)) == 1:
        return [whole]
    page, layouts = panel * count // len(keys), []
    more = f" Only the first {_MOST_PAGES} are drawn; choose among the cells with where." * (count > _MOST_PAGES)
    for number in range(min(count, _MOST_PAGES)):
        notes = [*whole.notes, f"Page {number + 1} of {count:,}.{more}"]
        layouts.append(replace(whole, row=[], col=panels, notes=notes).in_cells(whole.trials.cells[page == number]))
    return layouts


def readable_axes(cells: pd.DataFrame, given: list[str]) -> list[str]:
    """The free axes, with a blend known by its coherence where that says as much as its position."""
    axes = free_axes(cells, given)
    if "network_position" in axes and cells["coherence"].notna().all() and "coherence" not in given:
        swapped = ["coherence" if axis == "network_position" else axis for axis in axes]
        if distinct(cells, ["coherence"]) == distinct(cells, ["network_position"]):
            return swapped
    return axes


def numeric_axes(cells: pd.DataFrame, axes: list[str]) -> list[str]:
    """Those that can be a coordinate: m or the acceleration first, then in order of how many values they have."""
    counters, amount = ("seed", "variant", "signal_index"), amount_axis(cells)
    numbers = [a for a in axes if cells[a].dtype.kind in "iuf" and cells[a].notna().all() and a not in counters]
    return sorted(numbers, key=lambda axis: (axis not in ("m", amount), -cells[axis].nunique()))
