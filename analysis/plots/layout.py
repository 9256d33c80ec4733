"""Give every axis that varies a role in a figure: a coordinate, the lines, or the panels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pandas as pd

from gcs_analysis.data.axes import (
    amount_axis,
    count_distinct,
    free_axes,
    is_baseline,
    levels,
    require_axes,
    section_of,
    shown,
)
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import compared_axes, method_axes
from gcs_ray.options.figure import Figure
from gcs_ray.runtime.errors import InputError

# The most lines, methods, panels and blocks of images that a figure gets by default. More would be hard to read.
_LINES, _METHODS, _PANELS, _BLOCKS = 8, 12, 12, 4
# Lines along a single axis can be more, since their colours run in order.
_ORDERED_LINES = 24
# The most that it may have if the user asks for them.
_MOST_LINES, _MOST_PANELS = 60, 64
_MOST_PAGES = 2
# These number repeats of one experiment. Where they are many, a default figure averages over them.
_COUNTERS = ("seed", "signal_index", "network_draw")
# The columns that have each of the roles "x", "y", "hue", "row" and "col".
Roles = dict[str, list[str]]


@dataclass(frozen=True)
class Layout:
    """The trials that a figure shows, and the role of each axis.

    Attributes:
        trials: What is drawn. A baseline may be there once for each network.
        counted: The same trials, each once, for the counts in the notes.
        x: The horizontal axis; empty in a figure of convergence.
        y: The vertical axis of a phase portrait, or the axes of the rows of images; otherwise empty.
        hue: The axes that tell the lines apart.
        row: The axes that tell the rows of panels apart.
        col: The axes that tell the columns of panels apart.
        notes: What had to be left out.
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
        """All axes that have a role, with `x` last."""
        return [*self.row, *self.col, *self.hue, *self.y, *([self.x] if self.x else [])]

    def in_cells(self, cells: pd.DataFrame) -> "Layout":
        counted = self.counted.cells[self.counted.cells["cell_id"].isin(cells["cell_id"])]
        return replace(self, trials=self.trials.in_cells(cells), counted=self.counted.in_cells(counted))


def _without_role(cells: pd.DataFrame, roles: Roles, figure: Figure) -> list[str]:
    """The axes that vary, have no role, and are not pooled."""
    return readable_axes(cells, [*(column for columns in roles.values() for column in columns), *figure.pool])


def _shows_networks(roles: Roles, names: Iterable[str]) -> bool:
    """Whether one of the roles with these names tells networks apart."""
    return any(section_of(column) == "network" for name in names for column in roles[name])


def _asked_roles(cells: pd.DataFrame, figure: Figure) -> Roles:
    """The axes that the figure itself names."""
    asked = {"x": None if figure.kind == "convergence" else figure.x, "y": None if figure.has_lines else figure.y}
    asked |= {"hue": figure.hue, "row": figure.row, "col": figure.col}
    roles = {role: [column] if column else [] for role, column in asked.items()}
    for role, columns in (*roles.items(), ("pool", figure.pool)):
        require_axes(cells, role, columns)
    return roles


def _choose_coordinates(cells: pd.DataFrame, roles: Roles, figure: Figure) -> None:
    """Fill in "x", and the "y" of a phase portrait. Numbers are preferred, and of those the amount measured."""
    if not roles["x"] and figure.kind != "convergence":
        taken = [figure.y, figure.hue, figure.row, figure.col, *figure.pool]
        free, amount = _without_role(cells, roles, figure), amount_axis(cells)
        unused = [name for name in (amount, "solver", "network") if name not in taken]
        if figure.kind == "images":
            choices = [amount] if amount in unused else [*numeric_axes(cells, free), *unused]
        else:
            choices = [*numeric_axes(cells, free), *free, *unused]
        roles["x"] = [*choices, "signal"][:1]
    if figure.kind == "phase" and not roles["y"]:
        free = _without_role(cells, roles, figure)
        roles["y"] = (numeric_axes(cells, free) or free)[:1]
        if not roles["y"]:
            raise InputError(f"a phase portrait needs two axes, and only {roles['x'][0]} varies")


def _more_method_axes(cells: pd.DataFrame, roles: Roles, inner: str, figure: Figure) -> list[str]:
    """The further axes that the role `inner` needs, so that each method is one line or row.

    There are some only where not every solver meets every network and option, as a baseline does not; or not every
    way of sampling has every option. As panels, those axes would leave each panel with some lines missing.
    """
    chosen, others = roles[inner], _without_role(cells, roles, figure)
    compared = compared_axes(cells[[*chosen, *others]], [], only_methods=True)
    if chosen != method_axes(chosen):
        return []
    is_compared = set(chosen) <= set(compared)
    free = [
        a for a in method_axes(others) if (a in compared if is_compared else section_of(a) == section_of(chosen[0]))
    ]
    of_solvers = [axis for axis in free if section_of(axis) != "network"]
    # With hue = "solver", a solver that has several networks is wanted in a panel for each.
    has_several = chosen == ["solver"] and count_distinct(cells, ["solver", "network"]) > count_distinct(cells, chosen)
    networks_are_apart = has_several or _shows_networks(roles, roles.keys() - {inner})
    for axes in [of_solvers] if networks_are_apart else [free, of_solvers]:
        columns = [*chosen, *axes]
        count = count_distinct(cells, columns)
        if count <= _METHODS and count < math.prod(count_distinct(cells, [column]) for column in columns):
            return axes
    return []


def _with_coordinates(cells: pd.DataFrame, columns: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The cells that have a value in each of the `columns`, and a note about the others."""
    notes = []
    for column in columns:
        known = cells[column].notna()
        if not known.any():
            raise InputError(f"no trial has a value of {column}")
        if not known.all():
            notes.append(f"Not shown: {(~known).sum():,} of {len(cells):,} cells, which have no {column}.")
            cells = cells[known]
    return cells, notes


def _role_for(axis: str, cells: pd.DataFrame, roles: Roles, inner: str | None, figure: Figure) -> str | None:
    """The role for one more axis: `inner` if that is still empty, or else the panels. None if there is no room."""
    lines = count_distinct(cells, [*roles[inner], axis]) if inner else math.inf
    if inner and not roles[inner] and lines <= _LINES:
        return inner
    if count_distinct(cells, [*roles["row"], *roles["col"], axis]) <= _panels_on_a_page(figure):
        return _next_panel_role(roles)
    return inner if lines <= (_ORDERED_LINES if inner == "hue" and not roles["hue"] else _LINES) else None


def _next_panel_role(roles: Roles) -> str:
    return "row" if roles["col"] else "col"


def _panels_on_a_page(figure: Figure) -> int:
    return _BLOCKS if figure.kind == "images" else _PANELS


def _require_room(cells: pd.DataFrame, columns: list[str], most: float) -> None:
    if (count := count_distinct(cells, columns)) > most:
        raise InputError(f"{' and '.join(columns)}: {count} values, with room for {most}. Choose with where")


def arrange(trials: Trials, figure: Figure, one_panel: bool = False, overflow: bool = False) -> Layout:
    """Give a role to every axis that the figure has not given one.

    An axis for which there is no room is cut to its first value. With `overflow` it gives more panels instead, and with
    `one_panel` it is refused.
    """
    counted = trials.where(figure.where)
    roles = _asked_roles(counted.cells, figure)
    trials = counted.beside_each_network(figure.pool)
    _choose_coordinates(trials.cells, roles, figure)

    # The role of what differs inside one panel: its lines, or its rows of images.
    inner = "hue" if figure.has_lines else "y" if figure.kind == "images" else None
    open_inner = inner if inner and not roles[inner] else None  # One that the user has chosen gets no other axes.
    if inner:
        if more := _more_method_axes(counted.cells, roles, inner, figure):
            roles[inner] = method_axes(roles[inner] + more)
        if _shows_networks(roles, [inner]) and not _shows_networks(roles, roles.keys() - {inner}):
            trials = counted  # The networks share a panel, where a baseline is needed only once.

    cells, notes = _with_coordinates(trials.cells, roles["x"] + (roles["y"] if figure.kind == "phase" else []))
    compares_methods = figure.kind == "convergence" or is_baseline(counted.cells).any()
    while axes := _without_role(cells, roles, figure):
        axis = (method_axes(axes) or axes)[0] if compares_methods else axes[0]
        if open_inner == "hue" and not roles["hue"] and count_distinct(cells, axes) > _LINES * _PANELS:
            # There is room for so many only if the axis with the most values gives the lines.
            axis = max(axes, key=lambda a: count if (count := count_distinct(cells, [a])) <= _ORDERED_LINES else 0)
            if count_distinct(cells, [axis]) <= _ORDERED_LINES:
                roles["hue"].append(axis)
                continue
        if one_panel:
            if not open_inner or count_distinct(cells, [*roles[open_inner], axis]) > _MOST_LINES:
                raise InputError(f"{axis} varies, and one Axes has no room for it: fix it with where, or pool it")
            roles[open_inner].append(axis)
        elif role := _role_for(axis, cells, roles, open_inner, figure):
            roles[role].append(axis)
        elif overflow:
            roles[_next_panel_role(roles)].append(axis)
        else:
            values, place = levels(cells, [axis])
            notes.append(f"Only {axis} = {shown(values[axis][0])} is shown, of {len(values):,} values.")
            cells = cells[place == 0]

    _require_room(cells, roles["row"] + roles["col"], 1 if one_panel else math.inf if overflow else _MOST_PANELS)
    _require_room(cells, roles["hue"], _MOST_LINES)
    x = roles["x"][0] if roles["x"] else ""
    return Layout(trials, counted, x, roles["y"], roles["hue"], roles["row"], roles["col"], notes).in_cells(cells)


def pages(trials: Trials, figure: Figure) -> list[Layout]:
    """The figure, spread over as many pages as its panels need, up to a limit."""
    whole = arrange(trials, figure, overflow=True)
    panels = whole.row + whole.col
    keys, panel = levels(whole.trials.cells, panels)
    if (count := math.ceil(len(keys) / _panels_on_a_page(figure))) == 1:
        return [whole]
    page, layouts = panel * count // len(keys), []
    most = 1 if figure.kind == "images" else _MOST_PAGES
    more = " The others are not drawn; choose among the cells with where, or pool them." if count > most else ""
    for number in range(min(count, most)):
        notes = [*whole.notes, f"Page {number + 1} of {count:,}.{more * (number + 1 == most)}"]
        layouts.append(replace(whole, row=[], col=panels, notes=notes).in_cells(whole.trials.cells[page == number]))
    return layouts


def many_repeats(cells: pd.DataFrame) -> list[str]:
    """The axes that only count repeats, and have more values than there is room for."""
    return [axis for axis in _COUNTERS if axis in cells and cells[axis].nunique() > _PANELS]


def readable_axes(cells: pd.DataFrame, given: list[str]) -> list[str]:
    """`free_axes`, with a blend's coherence in place of its position if both have as many values."""
    axes = free_axes(cells, given)
    if "network_position" in axes and cells["coherence"].notna().all() and "coherence" not in given:
        swapped = ["coherence" if axis == "network_position" else axis for axis in axes]
        if count_distinct(cells, ["coherence"]) == count_distinct(cells, ["network_position"]):
            return swapped
    return axes


def numeric_axes(cells: pd.DataFrame, axes: list[str]) -> list[str]:
    """The axes that can be a coordinate: m or the acceleration first, and then those with the most values."""
    counters, amount = (*_COUNTERS, "variant"), amount_axis(cells)
    numbers = [a for a in axes if cells[a].dtype.kind in "iuf" and cells[a].notna().all() and a not in counters]
    return sorted(numbers, key=lambda axis: (axis not in ("m", amount), -cells[axis].nunique()))
