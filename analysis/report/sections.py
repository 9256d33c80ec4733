"""The tables of the report, chosen to suit the study."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import (
    amount_axis,
    cell_of_each_row,
    cells_of,
    free_axes,
    group_cells,
    scores_of,
    shown,
    with_context,
)
from gcs_analysis.data.spec import adaptive_rule
from gcs_analysis.data.wording import Labels, column_name, method_axes
from gcs_analysis.stats.diagnosis import diagnose
from gcs_analysis.stats.items import items_table
from gcs_analysis.stats.methods import methods_table
from gcs_analysis.stats.paired import compare
from gcs_analysis.stats.scoring import Criterion, outcomes, values_of
from gcs_analysis.stats.study import Study
from gcs_analysis.stats.summary import summarise, transitions
from gcs_ray.core.errors import InputError
from gcs_ray.core.output import Output
from gcs_ray.core.schema import LABELS, TUNED_PREFIX

_MOST_COMPARED = 12


def tables_of(
    frame: pd.DataFrame, outputs: list[Output], success: dict[str, Any], study: Study, labels: Labels
) -> dict[str, pd.DataFrame]:
    """The tables by the names under which the template knows them."""
    cells = cells_of(frame)
    axes, amount = free_axes(cells), amount_axis(cells)
    by_curve, options = [amount] if amount in axes else [], [axis for axis in axes if axis not in LABELS]
    tables = {"summary": summarise(frame, **success), "timing": _timing(frame, options)}
    if study.quality:
        with contextlib.suppress(InputError):  # It has too many columns.
            tables["methods"] = methods_table(frame, labels=labels)
    if frame["item_name"].notna().any():
        tables["items"] = items_table(frame, groups=bool(frame["group"].notna().any()), labels=labels)
    if study.counts_success:
        tables["outcomes"] = diagnose(frame, pool=by_curve, **success)
        tables["outcomes-by-cell"] = diagnose(frame, **success)
    else:
        tables["endings"] = _endings(frame, options)
    if study.counts_success and by_curve == ["m"]:
        rule = adaptive_rule(outputs)
        rates = sorted({0.5, 0.9, rule.level if rule else 0.5})
        tables["transitions"] = transitions(frame, rates=rates, **success)
    if (comparison := _comparison(frame, success, study)) is not None:
        tables["comparison"] = comparison
    tuned = [name for name in cells if name.startswith(TUNED_PREFIX)]
    if len(chosen := cells[cells[tuned].notna().any(axis=1)]):
        tables["tuned"] = with_context(group_cells(chosen, ["solver", amount]), [])
    if len(errors := frame[frame["status"] == "error"]):
        counted = errors.groupby("error", observed=True, dropna=False)["trial_id"].agg(["size", "first"])
        tables["errors"] = (
            counted.sort_values("size", ascending=False).set_axis(["trials", "example"], axis=1).reset_index()
        )
    return tables


def _comparison(frame: pd.DataFrame, success: dict[str, Any], study: Study) -> pd.DataFrame | None:
    """The paired comparison of two solvers, or else of two other methods; None if there is none to make.

    In a study of image quality there may be more, and the best is compared with each of the others.
    """
    judged = frame[outcomes(frame, Criterion.of(scores_of(frame), **success)).judged]
    column = next(iter(method_axes(free_axes(cells_of(frame)))), "solver")
    methods, tables = list(judged[column].dropna().unique()), []
    if study.quality and 2 < len(methods) <= _MOST_COMPARED:
        score = study.quality[0]
        values = pd.Series(values_of(judged, score, scores_of(frame)[score]), judged.index)
        item = judged["item"].fillna(-1 - judged["trial"])  # An item counts once, however many trials it has.
        of_items = values.groupby([judged[column], judged["cell_id"], item], observed=True).mean()
        best = of_items.groupby(column, observed=True).median().idxmax()
        methods.sort(key=lambda method: method != best)
    elif len(methods) != 2:
        return None
    for other in methods[1:]:
        with contextlib.suppress(InputError):  # They share no instances.
            sides = {"a": shown(methods[0]), "b": shown(other)}
            tables.append(compare(frame, column, sides["a"], sides["b"], **success).assign(**sides))
    if not tables:
        return None
    table = pd.concat(tables, ignore_index=True)
    # The comparisons may have different axes, which all go before the statistics.
    statistics = list(tables[0].columns[tables[0].columns.get_loc("pairs") : -2])
    table = table[["a", "b", *table.columns.drop(["a", "b", *statistics]), *statistics]]
    name = column_name(column, {})
    chosen = [
        f"a is the {name} with the best median {study.quality[0]}."
        if len(methods) > 2
        else f"a and b differ in their {name}."
    ]
    # The first note of each says what a and b are, which the columns now do.
    notes = dict.fromkeys(note for one in tables for note in one.attrs["notes"][1:])
    table.attrs = {"hidden": tables[0].attrs["hidden"], "notes": [*chosen, *notes]}
    return table


def _by_solver(frame: pd.DataFrame, pool: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """A table with each solver's number of trials, and each trial's row in it."""
    groups = group_cells(cells_of(frame), ["solver"], pool)
    of_row = groups.of_cell[cell_of_each_row(frame)]
    table = groups.keys.assign(trials=np.bincount(of_row, frame["status"] != "pending").astype(int))
    table.attrs["notes"] = [f"Pooled over {', '.join(pool)}."] if pool else []
    return table, of_row


def _endings(frame: pd.DataFrame, pool: list[str]) -> pd.DataFrame:
    """How many of each solver's trials ended with each status."""
    table, of_row = _by_solver(frame, pool)
    statuses = [status for status in frame["status"].unique() if status != "pending"]
    return table.assign(**{name: np.bincount(of_row, frame["status"] == name).astype(int) for name in statuses})


def _timing(frame: pd.DataFrame, pool: list[str]) -> pd.DataFrame:
    table, of_row = _by_solver(frame, pool)
    grouped = frame[["seconds", "iterations", "starts"]].groupby(of_row)
    return table.assign(
        total_seconds=grouped["seconds"].sum().to_numpy(),
        median_seconds=grouped["seconds"].median().to_numpy(),
        slowest_seconds=grouped["seconds"].max().to_numpy(),
        median_iterations=grouped["iterations"].median().to_numpy(),
        mean_starts=np.asarray(grouped["starts"].mean()),
    )
