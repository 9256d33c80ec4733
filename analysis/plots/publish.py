"""The figures of a sweep, chosen and written to its output."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gcs_analysis.data.cells import spec_of
from gcs_analysis.data.loading import PICTURES, Location, load_trials, open_sweeps
from gcs_analysis.data.sweeps import spec_figures, spec_style, spec_success, success_options
from gcs_analysis.data.trials import Trials
from gcs_analysis.plots.drawing import Drawing, draw, draw_layout
from gcs_analysis.plots.images import pictured
from gcs_analysis.plots.layout import arrange, numeric_axes, pages, readable_axes
from gcs_analysis.report.export import render
from gcs_analysis.stats.scoring import Criterion, outcomes
from gcs_analysis.stats.study import IMAGE_SCORES, study_of
from gcs_ray.core.errors import InputError
from gcs_ray.core.figure import Figure
from gcs_ray.core.output import FIGURES, MANIFEST, Output
from gcs_ray.core.parse import parse
from gcs_ray.core.progress import say
from gcs_ray.core.schema import HISTORY, HISTORY_CLOCKS
from gcs_ray.core.scores import SCORES, STATS_PREFIX
from gcs_ray.core.style import Style

_ROLES = {"name", "kind", "x", "y", "hue", "row", "col", "law", "slope", "title"}
_FEWEST_PHASE_ROWS = 4


def draw_all(
    *outs: Location | Sequence[Location],
    formats: Sequence[str] = ("png",),
    into: Location | None = None,
    options: Mapping[str, Any] | None = None,
    everything: bool = False,
    tuning: bool = False,
) -> list[str]:
    """Draw the spec's figures, or ones that suit the sweep, and return where the pictures are.

    They go into the first output's figures/, or the folder `into`, each with a CSV of its numbers.
    `options` are fields of Figure. Where they only select trials, define success or set the style they apply to every
    figure; otherwise they describe the one figure that is drawn. With `everything`, rows that the latest
    spec does not ask for are shown too. With `tuning`, the trials are those on which options were tuned.
    """
    outputs, options = open_sweeps(*outs), dict(options or {})
    success, style = spec_success(outputs, options), spec_style(outputs)
    asked = parse(Figure, {"name": "plot", **options, **success}).styled(style)
    single = bool(_ROLES & set(options))
    figures = [asked] if single else [] if tuning else spec_figures(outputs)
    columns = _columns_for([asked, *(figures or [Figure(kind="images")])])
    if not figures:
        columns |= {"starts"} | {name for output in outputs for name in output.read_record(MANIFEST).get("metrics", {})}
    trials = load_trials(outputs, columns, everything, tuning)
    for note in trials.notes:
        say(note)
    if trials.cells.empty and (single or tuning):
        raise InputError("no options were tuned in this sweep" if tuning else "there are no trials to analyse")
    if single:
        drawings: Iterator[tuple[str, Drawing]] = iter([(asked.name, draw(trials, asked))])
    elif figures:
        drawings = draw_each(trials, figures, options, style)
    else:
        figures = tuning_figures(trials, outputs) if tuning else default_figures(trials, success)
        drawings = draw_each(trials, figures, options, style, in_pages=True)
    target, folder = (Output(into), "") if into else (outputs[0], f"{FIGURES}/")
    places = []
    for name, drawing in drawings:
        for form in formats:
            target.write(f"{folder}{name}.{form}", drawing.encode(form))
            places.append(target.where(f"{folder}{name}.{form}"))
        target.write(f"{folder}{name}.csv", render(drawing.numbers, "csv").encode())
    if options and not places:
        raise InputError("no figure can be drawn with these options")
    return places


def _columns_for(figures: Sequence[Figure]) -> set[str]:
    columns = {"rre", "true_residual", "representation_rre"}
    for figure in figures:
        own = {"images": ("item", *IMAGE_SCORES, *PICTURES), "convergence": (HISTORY, "starts")}.get(figure.kind, ())
        columns |= {figure.on, figure.score, *figure.where, *own}
    return columns


def _has_pictures(trials: Trials) -> bool:
    return (rows := pictured(trials)) is not None and not rows.empty


def _has_histories(trials: Trials) -> bool:
    return any(HISTORY in rows and rows[HISTORY].notna().any() for rows in trials.pieces(HISTORY))


def _is_plain_metric(name: str) -> bool:
    """Neither a solver's own number, nor an earlier version of a metric."""
    return not name.startswith(STATS_PREFIX) and "@" not in name


def default_figures(trials: Trials, success: Mapping[str, Any]) -> list[Figure]:
    """PSNR and SSIM where recovery cannot be exact; the error; any success; each metric; any images and histories."""
    if trials.cells.empty:
        return []
    criterion = Criterion.of(trials.scores, **success)
    study = study_of(trials, criterion)
    figures = [Figure(name=name, y=name, **success) for name in (*study.quality, "rre")]
    if study.counts_success and any(outcomes(rows, criterion).success.any() for rows in trials.pieces(criterion.on)):
        cells = trials.cells
        axes = numeric_axes(cells, readable_axes(cells, []))
        if len(axes) > 1 and cells[axes[1]].nunique() >= _FEWEST_PHASE_ROWS:
            figures.append(Figure(name="phase", kind="phase", **success))
        else:
            figures.append(Figure(name="success", y="success", **success))
    metrics = [name for name in trials.scores if name not in (*SCORES, *study.quality) and _is_plain_metric(name)]
    for number, name in enumerate(metrics, 1):
        is_usable = name.isascii() and name[0] != "_" and name not in ("phase", "images")
        figures.append(Figure(name=name[:100] if is_usable else f"metric-{number}", y=name, **success))
    if _has_pictures(trials):
        figures.append(Figure(name="images", kind="images"))
    if _has_histories(trials):
        score = "psnr" if study.quality else "rre"
        figures += [Figure(name=clock, kind="convergence", x=clock, y=score) for clock in HISTORY_CLOCKS]
    return figures


def tuning_figures(trials: Trials, outputs: list[Output]) -> list[Figure]:
    """For each tuned solver and option: the score that decided, against the values that were tried."""
    tune, cells = next(filter(None, (spec_of(output).get("tune") for output in outputs))), trials.cells
    figures: list[Figure] = []
    for column in (f"solver_{name.removeprefix('solver_')}" for name in tune["options"]):
        tried = cells[column].groupby(cells["solver"], observed=True).nunique()
        for solver in tried.index[tried > 1]:
            name, score = f"tuning-{len(figures) + 1}", tune.get("on", "psnr")
            figures.append(Figure(name=name, x=column, y=score, where={"solver": solver}, title=f"Tuning {solver}"))
    return figures


def draw_each(
    trials: Trials, figures: list[Figure], options: Mapping[str, Any], style: Style, in_pages: bool = False
) -> Iterator[tuple[str, Drawing]]:
    """Each with the stem of its files. `in_pages`, a figure that has no room for all cells goes on as NAME.2 and so on.

    One figure that cannot be drawn, perhaps for want of trials so far, does not cost the others.
    """
    for figure in figures:
        merged = {"where": {**figure.where, **options.get("where", {})}}
        merged_pool = {"pool": list(dict.fromkeys([*figure.pool, *options.get("pool", [])]))}
        try:
            fields = figure.model_dump(exclude_unset=True) | dict(options) | merged | merged_pool
            changed = parse(Figure, fields | success_options(figure, options)).styled(style)
            for page, layout in enumerate(pages(trials, changed) if in_pages else [arrange(trials, changed)], 1):
                yield f"{figure.name}.{page}" if page > 1 else figure.name, draw_layout(layout, changed)
        except InputError as error:
            say(f"Figure {figure.name} was not drawn: {error}")
