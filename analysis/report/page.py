"""One HTML file, with nothing to fetch, that says how a sweep went."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import tomli_w

from gcs_analysis.data.axes import scores_of
from gcs_analysis.data.cells import spec_of
from gcs_analysis.data.loading import Location, load_shown, open_sweeps
from gcs_analysis.data.sweeps import adaptive_rule, spec_figures, spec_style, spec_success
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import listed, score_name
from gcs_analysis.plots.drawing import Drawing
from gcs_analysis.plots.publish import default_figures, draw_each, tuning_figures
from gcs_analysis.report.export import Entry, for_reading, render
from gcs_analysis.report.sections import tables_of
from gcs_analysis.stats.diagnosis import VERDICTS
from gcs_analysis.stats.scoring import Criterion, caveats, outcomes
from gcs_analysis.stats.study import Study, study_of
from gcs_ray.core.output import MANIFEST, REPORT, Output
from gcs_ray.core.schema import HISTORY

# A browser is slow with more rows than this; the link under each table has them all.
_ROWS_SHOWN = 500
_PIXELS_PER_INCH = 112


@dataclass(frozen=True)
class _Table:
    name: str
    header: list[str]
    rows: list[list[Entry]]
    numeric: list[bool]
    total: int
    notes: list[str]
    csv: str
    latex: str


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
    has_histories = any(HISTORY in output.read_record(MANIFEST).get("metrics", {}) for output in outputs)
    frame = load_shown(outs, everything, images=True, history=has_histories)
    criterion, style = Criterion.of(scores_of(frame), **success), spec_style(outputs)
    state, study, warnings, figures, tuning, tables = outcomes(frame, criterion), Study((), True), [], [], [], {}
    if not frame.empty:
        trials = Trials.of(frame)
        study, warnings, asked = study_of(trials, criterion), caveats(trials), spec_figures(outputs)
        # Images and iterates that the spec's own figures leave out are shown all the same.
        unasked = {"images", "convergence"} - {figure.kind for figure in asked}
        extra = [figure for figure in default_figures(trials, success) if not asked or figure.kind in unasked]
        options = {**options, "notes": False}  # The captions have them.
        drawings = [*draw_each(trials, asked, options, style), *draw_each(trials, extra, options, style, in_pages=True)]
        figures = [_figure(*one, warnings) for one in drawings]
        made = tables_of(frame, outputs, success, study, style.labels)
        tables = {name: _table(name, table, warnings) for name, table in made.items()}
    if any(spec_of(output).get("tune") for output in outputs) and len(tried := load_shown(outs, False, tuning=True)):
        trials = Trials.of(tried)
        of_tuning = draw_each(trials, tuning_figures(trials, outputs), {"notes": False}, style, in_pages=True)
        tuning = [_figure(*one, []) for one in of_tuning]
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
        counts_success=study.counts_success,
        quality=listed([score_name(name, style.labels) for name in study.quality]),
        figures=figures,
        tuning=tuning,
        tables=tables,
        verdicts=VERDICTS,
        sweeps=[_provenance(output) for output in outputs],
    )
    target = Output(into) if into else outputs[0]
    target.write(REPORT, page.encode())
    return target.where(REPORT)


def _figure(name: str, drawing: Drawing, said: list[str]) -> dict[str, Any]:
    """Its caption does not repeat what is `said` at the top of the page."""
    caption = reduce(lambda text, note: text.replace(f" {note}", ""), said, drawing.caption)
    files = {"png": _uri("image/png", drawing.encode()), "csv": _csv_uri(drawing.numbers)}
    return {"name": name, "caption": caption, "width": round(_PIXELS_PER_INCH * drawing.canvas.get_figwidth()), **files}


def _table(name: str, table: pd.DataFrame, said: list[str]) -> _Table:
    meanings = tuple(f"{verdict}:" for verdict in VERDICTS)
    notes = [note for note in table.attrs.get("notes", []) if note not in said and not note.startswith(meanings)]
    latex = _uri("text/plain;charset=utf-8", render(table, "latex").encode()) if len(table) <= _ROWS_SHOWN else ""
    return _Table(name, *for_reading(table.head(_ROWS_SHOWN)), len(table), notes, _csv_uri(table), latex)


def _without_nulls(value: Any) -> Any:
    """TOML has no null, which a spec from Python may hold."""
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items()}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else "None" if value is None else value


def _provenance(output: Output) -> dict[str, Any]:
    return {
        "place": output.where(),
        "spec": tomli_w.dumps(_without_nulls(spec_of(output))),
        "runs": sorted(output.runs(), key=lambda run: str(run.get("started"))),
    }


def _csv_uri(table: pd.DataFrame) -> str:
    return _uri("text/csv;charset=utf-8", render(table, "csv").encode())


def _uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
