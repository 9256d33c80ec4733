"""Which columns tell the cells of a frame apart, so that nothing is averaged by accident.

Many columns change together: a network's label, its widths and its weights. The axes are the fewest
readable ones that still separate every cell. One column stands for another only within the same part
of the spec, so two solvers that happened to run at different m are never joined into one curve.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gcs_ray.core.errors import InputError, require_choice, suggest
from gcs_ray.core.schema import CELLS, LABELS, NO_NETWORK, ROWS, TUNED_PREFIX
from gcs_ray.core.scores import SCORES, STATS_PREFIX, Score

ACCELERATION = "measurement_acceleration"
_PARTS = {"k": "network", "n": "network", "coherence": "network", "noise": "measurement", "draws_revision": "draws"}
_PER_TRIAL = {*ROWS.names, "current"} - {*CELLS.names, "coherence"}
# Columns that a reader knows at a glance come first; those that follow from others come last.
_FIRST = (*LABELS, "noise", "k", "network_expansion", "network_depth")
# Each of these fixes m, so where m tells their values apart, they are one curve along m.
_SETS_M = ("measurement_mask", "measurement_matrix")
_LAST = (
    "n",
    "network_widths",
    "network_weights",
    *(f"{label}_{end}" for end in ("args", "revision") for label in LABELS),
)


@dataclass(frozen=True)
class Groups:
    """`keys` has a row for each group, in order, and `of_cell` gives each cell's group."""

    keys: pd.DataFrame
    cells: pd.DataFrame
    of_cell: np.ndarray


def part_of(column: str) -> str | None:
    """The part of the spec that a column describes, if any."""
    prefix = _PARTS.get(column, column.partition("_")[0])
    return prefix if prefix in LABELS or column == "draws_revision" else None


def is_baseline(cells: pd.DataFrame) -> np.ndarray:
    """Which cells, or rows, were solved without a network, and so go with every network."""
    return (cells["network_kind"] == NO_NETWORK).to_numpy() if "network_kind" in cells else np.zeros(len(cells), bool)


def amount_axis(cells: pd.DataFrame) -> str:
    """The column that says how much was measured: the acceleration if all cells have one, or else m."""
    return ACCELERATION if ACCELERATION in cells and cells[ACCELERATION].notna().all() else "m"


def as_text(value: object) -> str:
    """An option as the spec would spell it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shown(value: Any) -> str:
    """A value of an axis, for people."""
    if pd.isna(value):
        return "none"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.4g}"
    return str(value)


def scores_of(frame: pd.DataFrame) -> dict[str, Score]:
    """The standard scores, the metrics that `load` found, and solvers' own numbers."""
    own = {name: Score("linear") for name in frame if str(name).startswith(STATS_PREFIX)}
    return (
        SCORES | own | {name: Score(*score) for name, score in frame.attrs.get("scores", {}).items() if name in frame}
    )


def cell_of_each_row(frame: pd.DataFrame) -> np.ndarray:
    """Positions in `cells_of(frame)`."""
    places: np.ndarray = pd.factorize(frame["cell_id"])[0]
    return places


def cells_of(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each cell, with the columns that describe cells."""
    if "cell_id" not in frame:
        raise InputError("the frame has no cell_id column: read it with gcs_analysis.load")
    if frame.empty:
        raise InputError("there are no trials to analyse")
    first, per_trial = ~frame["cell_id"].duplicated(), {*_PER_TRIAL, *scores_of(frame)}
    return frame.loc[first, [name for name in frame if name not in per_trial]].reset_index(drop=True)


def require_axes(cells: pd.DataFrame, argument: str, columns: Iterable[str]) -> None:
    for column in columns:
        require_choice(argument, column, cells.columns.drop(["cell_id", "planned", "adaptive"]))


def free_axes(cells: pd.DataFrame, given: Sequence[str] = ()) -> list[str]:
    """The further columns needed, beside those `given`, to tell the cells apart."""
    sets_m = (ACCELERATION, *_SETS_M) if "m" in given else _SETS_M
    described = [name for name in cells if part_of(name) and name not in ("coherence", *sets_m)]
    ranked = ["draws_revision", *_FIRST, *(name for name in described if name not in _FIRST + _LAST), *_LAST]
    axes, codes = list(given), cache(lambda name: _codes(cells[name]))
    for name in [*ranked, "seed", "m", *sets_m, "variant"]:
        if name not in cells or name in axes or not codes(name).any():
            continue
        # Where nothing is compressed m follows n, so any axis may stand for it.
        related = [codes(axis) for axis in axes if name in ("m", *sets_m, "variant") or _part(axis) == _part(name)]
        if _combinations([*related, codes(name)]) > _combinations(related):
            axes.append(name)
    return axes[len(given) :]


def _codes(column: pd.Series) -> np.ndarray:
    """Its values as 0, 1, 2 and so on. Figures ask too often which columns vary for whole frames to be compared."""
    codes: np.ndarray = pd.factorize(column.array, use_na_sentinel=False)[0]
    return codes


def _combinations(columns: Iterable[np.ndarray]) -> int:
    joint = np.zeros(1, np.int64)
    for codes in columns:
        joint = pd.factorize(joint * (codes.max(initial=0) + 1) + codes)[0]
    return int(joint.max(initial=-1)) + 1


def distinct(cells: pd.DataFrame, columns: Sequence[str]) -> int:
    return _combinations(_codes(cells[name]) for name in columns)


def levels(table: pd.DataFrame, columns: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct values of some columns, in order, and each row's place among them."""
    if not columns:
        return pd.DataFrame(index=range(1)), np.zeros(len(table), dtype=int)
    places = table.groupby(list(columns), dropna=False, observed=True).ngroup().to_numpy()
    first = np.unique(places, return_index=True)[1]
    return table[list(columns)].iloc[first].reset_index(drop=True), places


def group(cells: pd.DataFrame, last: Sequence[str] = (), pool: Sequence[str] = ()) -> Groups:
    """Group cells by every axis that is not pooled, with the `last` columns changing fastest."""
    require_axes(cells, "column", last)
    require_axes(cells, "pool", pool)
    keys, of_cell = levels(cells, [*free_axes(cells, [*last, *pool]), *last])
    return Groups(keys, cells, of_cell)


def with_context(groups: Groups, columns: Sequence[str] = ("coherence", "m")) -> pd.DataFrame:
    """The groups' keys, and beside them those `columns` that have one value in each group; and tuned values."""
    keys = groups.keys.copy()
    for name in [*columns, *(name for name in groups.cells if str(name).startswith(TUNED_PREFIX))]:
        values = groups.cells[name].groupby(groups.of_cell)
        if name not in keys and groups.cells[name].notna().any() and (values.nunique(dropna=False) == 1).all():
            keys.insert(len(keys.columns) - ("m" in keys), name, values.first().to_numpy())
    return keys


def select(
    frame: pd.DataFrame, where: Mapping[str, Any], *, other_columns: Sequence[str] = (), baselines: bool = False
) -> pd.DataFrame:
    """The rows in which each column has the given value, or one of a list. An absent value is refused.

    `other_columns` are also suggested for a name that the frame lacks. With `baselines`, choosing among the networks
    keeps the solvers that have none.
    """
    kept = np.ones(len(frame), dtype=bool)
    for name, wanted in where.items():
        require_choice("where", name, frame.columns if name in frame else [*frame.columns, *other_columns])
        column, aliases = frame[name], frame.attrs.get("aliases", {}).get(name, {})
        # A list may be one value, as a network's widths are.
        is_known = as_text(wanted) in aliases or _equal(column, wanted).any()
        several = isinstance(wanted, list | tuple) and not is_known
        found = np.zeros(len(frame), dtype=bool)
        for value in wanted if several else [wanted]:
            matches = _equal(column, value)
            matches = matches if matches.any() else _equal(column, aliases.get(as_text(value), value))
            if not matches.any():
                present = [shown(other) for other in column.drop_duplicates().head(40)]
                raise InputError(f"no trial has {name} = {as_text(value)}. {suggest(value, present)}")
            found |= matches
        if baselines and part_of(name) == "network":
            found |= is_baseline(frame) & frame["n"].isin(frame["n"][found]).to_numpy()
        kept &= found
    if where and not kept.any():
        raise InputError(f"no trial has all of {', '.join(f'{k} = {as_text(v)}' for k, v in where.items())}")
    return frame if kept.all() else frame[kept]


def _equal(column: pd.Series, value: Any) -> np.ndarray:
    if column.dtype.kind not in "iuf":
        spelt = column.map(as_text) if column.dtype.kind == "b" else column
        return (spelt == (as_text(value).lower() if column.dtype.kind == "b" else as_text(value))).to_numpy(dtype=bool)
    try:
        number = float(value)
    except (TypeError, ValueError):
        return np.zeros(len(column), dtype=bool)
    exact = (column == number).to_numpy()
    if exact.any():
        return exact
    # Tables and figures round, and what they show should be enough to select by.
    return column.isin([other for other in column.unique() if shown(other) == shown(number)]).to_numpy()


def _part(column: str) -> str:
    return part_of(column) or column
