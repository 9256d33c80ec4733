"""One HTML file, with nothing to fetch, that says how a sweep went."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from gcs_analysis.data.axes import cell_of_each_row, cells_of, free_axes, group, scores_of, with_context
from gcs_analysis.data.cells import spec_of
from gcs_analysis.data.loading import Location, load_shown, open_sweeps
from gcs_analysis.data.sweeps import adaptive_rule, spec_figures, spec_success
from gcs_analysis.data.trials import Trials
from gcs_analysis.plots.publish import default_figures, draw_each, has_pictures
from gcs_analysis.report.export import for_reading, render
from gcs_analysis.stats.diagnosis import VERDICTS, diagnose
from gcs_analysis.stats.paired import compare
from gcs_analysis.stats.scoring import Criterion, caveats, outcomes
from gcs_analysis.stats.summary import summarise, transitions
from gcs_ray.core.figure import Figure
from gcs_ray.core.output import REPORT, Output
from gcs_ray.core.schema import LABELS

# A browser is slow with more rows than this; the link under each table has them all.
_ROWS_SHOWN = 500


@dataclass(frozen=True)
class _Table:
    name: str
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    total: int
    notes: list[str]
    csv: str


def write_report(
    *outs: Location | Sequence[Location],
    into: Location | None = None,
    options: Mapping[str, Any] | None = None,
    everything: bool = False,
) -> str:
    """Write report.html into the first output, or the folder `into`, and return where it is.

    `options` may hold `threshold` and `on`. `everything` also shows rows that the latest spec does not ask for.
    """
    outputs, options = open_sweeps(*outs), options or {}
    success = spec_success(outputs, options)
    frame = load_shown(outs, everything, images=True)
    criterion = Criterion.of(scores_of(frame), **success)
    state, warnings, drawings = outcomes(frame, criterion), [], []
    if not frame.empty:
        trials = Trials.of(frame)
        warnings, figures = caveats(trials), spec_figures(outputs) or default_figures(trials, success)
        if has_pictures(trials) and not any(figure.kind == "images" for figure in figures):
            figures.append(Figure(name="images", kind="images"))
        drawings = list(draw_each(trials, figures, options))
    tables = {name: _table(name, table, warnings) for name, table in _tables(frame, outputs, success).items()}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files("gcs_analysis.report").joinpath("page.html.j2").read_text("utf-8"))
    page = template.render(
        places=[output.where() for output in outputs],
        trials=int(state.done.sum()),
        successes=int(state.success.sum()),
        cells=frame["cell_id"].nunique(),
        seconds=frame["seconds"].sum(),
        rule=str(criterion),
        adaptive=adaptive_rule(outputs),
        warnings=warnings,
        figures=[
            {
                "name": figure.name,
                "title": figure.title or figure.name,
                "png": _uri("image/png", drawing.encode()),
                "csv": _csv_uri(drawing.numbers),
            }
            for figure, drawing in drawings
        ],
        tables=tables,
        verdicts=VERDICTS,
        sweeps=[_provenance(output) for output in outputs],
    )
    target = Output(into) if into else outputs[0]
    target.write(REPORT, page.encode())
    return target.where(REPORT)


def _tables(frame: pd.DataFrame, outputs: list[Output], success: dict[str, Any]) -> dict[str, pd.DataFrame]:
    if frame.empty:
        return {}
    axes = free_axes(cells_of(frame))
    by_curve = ["m"] if "m" in axes else []
    tables = {
        "summary": summarise(frame, **success),
        "outcomes": diagnose(frame, pool=by_curve, **success),
        "outcomes-by-cell": diagnose(frame, **success),
        "timing": _timing(frame, [axis for axis in axes if axis not in LABELS]),
    }
    if by_curve:
        rule = adaptive_rule(outputs)
        rates = sorted({0.5, 0.9, rule.level if rule else 0.5})
        tables["transitions"] = transitions(frame, rates=rates, **success)
    judged = frame[outcomes(frame, Criterion.of(scores_of(frame), **success)).judged]
    solvers = list(judged["solver"].unique())
    if len(solvers) == 2 and _share_instances(judged):
        tables["comparison"] = compare(frame, "solver", *solvers, **success)
    if len(errors := frame[frame["status"] == "error"]):
        counted = errors.groupby("error", observed=True, dropna=False)["trial_id"].agg(["size", "first"])
        tables["errors"] = (
            counted.sort_values("size", ascending=False).set_axis(["trials", "example"], axis=1).reset_index()
        )
    return tables


def _share_instances(frame: pd.DataFrame) -> bool:
    others = [axis for axis in free_axes(cells_of(frame)) if not axis.startswith("solver")]
    instance = list(dict.fromkeys([*others, "m", "trial"]))
    return bool(frame[[*instance, "solver"]].drop_duplicates().duplicated(instance).any())


def _timing(frame: pd.DataFrame, pool: list[str]) -> pd.DataFrame:
    groups = group(cells_of(frame), ["solver"], pool)
    of_row = groups.of_cell[cell_of_each_row(frame)]
    grouped = frame[["seconds", "iterations", "starts"]].groupby(of_row)
    table = with_context(groups, []).assign(
        trials=np.bincount(of_row, frame["status"] != "pending").astype(int),
        total_seconds=grouped["seconds"].sum().to_numpy(),
        median_seconds=grouped["seconds"].median().to_numpy(),
        slowest_seconds=grouped["seconds"].max().to_numpy(),
        median_iterations=grouped["iterations"].median().to_numpy(),
        mean_starts=np.asarray(grouped["starts"].mean()),
    )
    table.attrs["notes"] = [f"Pooled over {', '.join(pool)}."] if pool else []
    return table


def _table(name: str, table: pd.DataFrame, said: list[str]) -> _Table:
    meanings = tuple(f"{verdict}:" for verdict in VERDICTS)
    notes = [note for note in table.attrs.get("notes", []) if note not in said and not note.startswith(meanings)]
    return _Table(name, *for_reading(table.head(_ROWS_SHOWN)), len(table), notes, _csv_uri(table))


def _provenance(output: Output) -> dict[str, Any]:
    return {
        "place": output.where(),
        "spec": json.dumps(spec_of(output), indent=2, ensure_ascii=False),
        "runs": sorted(output.runs(), key=lambda run: str(run.get("started"))),
    }


def _csv_uri(table: pd.DataFrame) -> str:
    return _uri("text/csv;charset=utf-8", render(table, "csv").encode())


def _uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
