"""One HTML file, with nothing to fetch, that says how a sweep went."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import tomli_w

from gcs_analysis.data.loading import Location, load, load_trials, open_sweeps
from gcs_analysis.data.spec import adaptive_rule, spec_figures, spec_of, spec_style, spec_success
from gcs_analysis.data.style_keys import report_unknown_keys
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import listed, score_name
from gcs_analysis.formats.export import Entry, for_reading, render
from gcs_analysis.plots.defaults import default_figures, tuning_figures
from gcs_analysis.plots.drawing import Drawing
from gcs_analysis.plots.publish import columns_for, default_columns, draw_each
from gcs_analysis.report.sections import TABLE_COLUMNS, tables_of
from gcs_analysis.stats.diagnosis import VERDICTS
from gcs_analysis.stats.notes import caveats
from gcs_analysis.stats.scoring import Criterion, outcomes
from gcs_analysis.stats.study import Study, study_of
from gcs_ray.options.style import Style
from gcs_ray.storage.output import REPORT, Output

# A browser is slow with more rows than this; the link under each table has them all.
_ROWS_SHOWN = 500
_PIXELS_PER_INCH = 112
# In the report, a figure's notes are in its caption.
_NO_NOTES = {"notes": False}


@dataclass(frozen=True)
class _Table:
    """A table as the template shows it. `total` counts all its rows, and `csv` and `latex` are data URIs."""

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
    options: Mapping[str, float | str] | None = None,
    everything: bool = False,
) -> str:
    """Write one HTML file with a sweep's figures, tables, failures, timing and spec. This is `gcs-ray report`.

    Args:
        *outs: The sweeps' outputs, each a folder or an S3 URI. Several are reported together.
        into: The folder or S3 URI to write `report.html` into. Left out, it is the first output.
        options: `threshold` and `on`, which say what counts as success. Left out, they are the spec's.
        everything: Also show the rows that the latest spec does not ask for.

    Returns:
        The path or URI of the file.

    Raises:
        InputError: If a place holds no sweep, or an option is wrong.

    Examples:
        >>> import gcs_analysis
        >>> gcs_analysis.write_report("runs/digits", into="paper")
        'paper/report.html'
    """
    outputs, options = open_sweeps(*outs), options or {}
    success, style = spec_success(outputs, options), spec_style(outputs)
    columns = columns_for(spec_figures(outputs)) | default_columns(outputs) | {*TABLE_COLUMNS, success.get("on", "rre")}
    trials = load_trials(outputs, {*columns, *style.labels}, everything)
    criterion = Criterion.of(trials.scores, **success)
    study, warnings, figures, tables = Study((), True), [], [], {}
    if not trials.cells.empty:
        study, warnings = study_of(trials, criterion), caveats(trials)
        figures = [_figure(*one, warnings) for one in _drawings(trials, outputs, options, success, style)]
        made = tables_of(trials, outputs, success, study, style.labels)
        tables = {name: _table(name, table, warnings) for name, table in made.items()}
    tuning = [_figure(*one, []) for one in _tuning_drawings(outs, outputs, style)]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files("gcs_analysis.report").joinpath("page.html.j2").read_text("utf-8"))
    page = template.render(
        places=[output.where() for output in outputs],
        trials=int((trials.frame["status"] != "pending").sum()),
        successes=sum(int(outcomes(rows, criterion).success.sum()) for rows in trials.parts(criterion.on)),
        cells=len(trials.cells),
        seconds=trials.frame["seconds"].sum(),
        has_items=trials.frame["item_name"].notna().any(),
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


def _drawings(
    trials: Trials, outputs: list[Output], options: Mapping[str, Any], success: Mapping[str, Any], style: Style
) -> Iterator[tuple[str, Drawing]]:
    """The spec's figures, or else the default ones. Images and histories are shown even if the spec leaves them out."""
    asked = spec_figures(outputs)
    report_unknown_keys(trials, [style, *asked])
    unasked = {"images", "convergence"} - {figure.kind for figure in asked}
    extra = [figure for figure in default_figures(trials, success) if not asked or figure.kind in unasked]
    yield from draw_each(trials, asked, {**options, **_NO_NOTES}, style)
    yield from draw_each(trials, extra, {**options, **_NO_NOTES}, style, in_pages=True)


def _tuning_drawings(
    outs: Sequence[Location | Sequence[Location]], outputs: list[Output], style: Style
) -> Iterator[tuple[str, Drawing]]:
    if any(spec_of(output).get("tune") for output in outputs) and len(tried := load(*outs, pending=True, tuning=True)):
        trials = Trials.of(tried)
        yield from draw_each(trials, tuning_figures(trials, outputs), _NO_NOTES, style, in_pages=True)


def _figure(name: str, drawing: Drawing, said: list[str]) -> dict[str, Any]:
    """A figure as the template shows it. Its caption leaves out the notes that are `said` at the top of the page."""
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
