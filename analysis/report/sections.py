"""The tables of the report, chosen to suit the study."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import amount_axis, free_axes, group_cells, shown, with_context
from gcs_analysis.data.spec import adaptive_rule
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import Labels, column_name, method_axes
from gcs_analysis.stats.diagnosis import VERDICT_COLUMNS, diagnose
from gcs_analysis.stats.items import items_table
from gcs_analysis.stats.methods import methods_table
from gcs_analysis.stats.paired import compare
from gcs_analysis.stats.scoring import Criterion, outcomes, values_of
from gcs_analysis.stats.study import IMAGE_SCORES, Study
from gcs_analysis.stats.summary import summarise, transitions
from gcs_ray.runtime.errors import InputError
from gcs_ray.storage.output import Output
from gcs_ray.storage.schema import LABELS, TUNED_PREFIX

_TIMING = {
    "total_seconds": ("seconds", pd.Series.sum),
    "median_seconds": ("seconds", pd.Series.median),
    "slowest_seconds": ("seconds", pd.Series.max),
    "median_iterations": ("iterations", pd.Series.median),
    "mean_starts": ("starts", pd.Series.mean),
}
# What the tables read, beside the basic columns and the score that decides success.
TABLE_COLUMNS = ("seconds", "iterations", "starts", *VERDICT_COLUMNS, *IMAGE_SCORES, "item_name", "error")
_MOST_COMPARED = 12
# The table of items may have an entry for each trial, and the page holds all of it.
_MOST_TRIALS_BY_ITEM = 500_000


def tables_of(
    trials: Trials, outputs: list[Output], success: dict[str, Any], study: Study, labels: Labels
) -> dict[str, pd.DataFrame]:
    """The tables by the names under which the template knows them."""
    cells, frame = trials.cells, trials.frame
    axes, amount = free_axes(cells), amount_axis(cells)
    by_curve, options = [amount] if amount in axes else [], [axis for axis in axes if axis not in LABELS]
    tables = {"summary": summarise(trials, **success), "timing": _by_solver(trials, options, _TIMING)}
    if study.quality:
        with contextlib.suppress(InputError):  # It has too many columns.
            tables["methods"] = methods_table(trials, labels=labels)
    if 0 < frame["item_name"].count() <= _MOST_TRIALS_BY_ITEM:
        tables["items"] = items_table(trials, groups=bool(frame["group"].notna().any()), labels=labels)
    if study.counts_success:
        tables["outcomes"] = diagnose(trials, pool=by_curve, **success)
        tables["outcomes-by-cell"] = diagnose(trials, **success)
    else:
        tables["endings"] = _endings(trials, options)
    if study.counts_success and by_curve == ["m"]:
        rule = adaptive_rule(outputs)
        rates = sorted({0.5, 0.9, rule.level if rule else 0.5})
        tables["transitions"] = transitions(trials, rates=rates, **success)
    if (comparison := _comparison(trials, success, study)) is not None:
        tables["comparison"] = comparison
    tuned = [name for name in cells if name.startswith(TUNED_PREFIX)]
    if len(chosen := cells[cells[tuned].notna().any(axis=1)]):
        tables["tuned"] = with_context(group_cells(chosen, ["solver", amount]), [])
    errors = pd.concat(rows[rows["status"] == "error"] for rows in trials.parts("error"))
    if len(errors):
        errors["trial_id"] = cells["cell_id"].astype(str).to_numpy()[errors["cell"]] + "-" + errors["trial"].astype(str)
        counted = errors.groupby("error", observed=True, dropna=False)["trial_id"].agg(["size", "first"])
        tables["errors"] = (
            counted.sort_values("size", ascending=False).set_axis(["trials", "example"], axis=1).reset_index()
        )
    return tables


def _comparison(trials: Trials, success: dict[str, Any], study: Study) -> pd.DataFrame | None:
    """The paired comparison of two solvers, or else of two other methods; None if there is none to make.

    In a study of image quality there may be more, and the best is compared with each of the others.
    """
    cells, criterion = trials.cells, Criterion.of(trials.scores, **success)
    column = next(iter(method_axes(free_axes(cells))), "solver")

    def judged() -> Iterator[pd.DataFrame]:
        return (rows[outcomes(rows, criterion).judged] for rows in trials.parts(criterion.on, *study.quality))

    def means_of_items(rows: pd.DataFrame) -> pd.Series:
        """By cell. An item counts once, however many trials it has."""
        values = pd.Series(values_of(rows, study.quality[0], trials.scores[study.quality[0]]), rows.index)
        return values.groupby([rows["cell"], rows["item"].fillna(-1 - rows["trial"])]).mean().droplevel(1)

    has_judged = np.concatenate([rows["cell"].unique() for rows in judged()])
    methods, tables = list(cells[column].iloc[has_judged].dropna().unique()), []
    if study.quality and 2 < len(methods) <= _MOST_COMPARED:
        means = pd.concat(map(means_of_items, judged()))
        best = means.groupby(cells[column].array.take(means.index), observed=True).median().idxmax()
        methods.sort(key=lambda method: method != best)
    elif len(methods) != 2:
        return None
    for other in methods[1:]:
        with contextlib.suppress(InputError):  # They share no instances.
            sides = {"a": shown(methods[0]), "b": shown(other)}
            tables.append(compare(trials, column, sides["a"], sides["b"], **success).assign(**sides))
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


def _by_solver(
    trials: Trials, pool: list[str], statistics: Mapping[str, tuple[str, Callable[[pd.Series], float]]]
) -> pd.DataFrame:
    """A table with each solver's number of trials, and these `statistics`, each of one column."""
    groups = group_cells(trials.cells, ["solver"], pool)
    members = [cells for _, cells in pd.Series(np.arange(len(groups.cells))).groupby(groups.of_cell)]
    statistics = {"trials": ("status", lambda status: (status != "pending").sum()), **statistics}
    table = groups.keys.copy()
    for name, (column, statistic) in statistics.items():
        alone = replace(trials, frame=trials.frame[[column]])  # A solver may have half of all the rows.
        table[name] = [statistic(alone.rows(column, cells=cells.to_numpy())[column]) for cells in members]
    table.attrs["notes"] = [f"Pooled over {', '.join(pool)}."] if pool else []
    return table


def _endings(trials: Trials, pool: list[str]) -> pd.DataFrame:
    """How many of each solver's trials ended with each status."""

    def count(name: str, status: pd.Series) -> int:
        return int((status == name).sum())

    names = [status for status in trials.frame["status"].unique() if status != "pending"]
    return _by_solver(trials, pool, {name: ("status", partial(count, name)) for name in names})
