"""The figures of a sweep, chosen and written to its output."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gcs_analysis.data.loading import PICTURES, Location, load_trials, open_sweeps
from gcs_analysis.data.sweeps import spec_figures, spec_success, success_options
from gcs_analysis.data.trials import Trials
from gcs_analysis.plots.drawing import Drawing, draw
from gcs_analysis.plots.images import pictured
from gcs_analysis.plots.layout import numeric_axes, readable_axes
from gcs_analysis.report.export import render
from gcs_analysis.stats.scoring import Criterion, outcomes
from gcs_ray.core.errors import InputError
from gcs_ray.core.figure import Figure
from gcs_ray.core.output import FIGURES, MANIFEST, Output
from gcs_ray.core.parse import parse
from gcs_ray.core.progress import say
from gcs_ray.core.scores import SCORES, STATS_PREFIX

_ROLES = {"name", "kind", "x", "y", "hue", "row", "col", "law", "title"}
_FEWEST_PHASE_ROWS = 4


def draw_all(
    *outs: Location | Sequence[Location],
    formats: Sequence[str] = ("png",),
    into: Location | None = None,
    options: Mapping[str, Any] | None = None,
    everything: bool = False,
) -> list[str]:
    """Draw the spec's figures, or ones that suit the sweep, and return where the pictures are.

    They go into the first output's figures/, or the folder `into`, each with a CSV of its numbers.
    `options` are fields of Figure. Where they only select trials or define success they apply to every
    figure; otherwise they describe the one figure that is drawn. With `everything`, rows that the latest
    spec does not ask for are shown too.
    """
    outputs, options = open_sweeps(*outs), dict(options or {})
    success = spec_success(outputs, options)
    asked = parse(Figure, {"name": "plot", **options, **success})
    single = bool(_ROLES & set(options))
    figures = [asked] if single else spec_figures(outputs)
    columns = _columns_for([asked, *(figures or [Figure(kind="images")])])
    if not figures:
        columns |= {name for output in outputs for name in output.read_record(MANIFEST).get("metrics", {})}
    trials = load_trials(outputs, columns, everything)
    for note in trials.notes:
        say(note)
    if single:
        if trials.cells.empty:
            raise InputError("there are no trials to analyse")
        drawings: Iterator[tuple[Figure, Drawing]] = iter([(asked, draw(trials, asked))])
    else:
        drawings = draw_each(trials, figures or default_figures(trials, success), options)
    target, folder = (Output(into), "") if into else (outputs[0], f"{FIGURES}/")
    places = []
    for figure, drawing in drawings:
        for form in formats:
            target.write(f"{folder}{figure.name}.{form}", drawing.encode(form))
            places.append(target.where(f"{folder}{figure.name}.{form}"))
        target.write(f"{folder}{figure.name}.csv", render(drawing.numbers, "csv").encode())
    if options and not places:
        raise InputError("no figure can be drawn with these options")
    return places


def _columns_for(figures: Sequence[Figure]) -> set[str]:
    columns = {"rre", "true_residual"}
    for figure in figures:
        columns |= {figure.on, *figure.where, *(("psnr", *PICTURES) if figure.kind == "images" else [figure.score])}
    return columns


def has_pictures(trials: Trials) -> bool:
    return (rows := pictured(trials)) is not None and not rows.empty


def _is_plain_metric(name: str) -> bool:
    """Neither a solver's own number, nor an earlier version of a metric."""
    return not name.startswith(STATS_PREFIX) and "@" not in name


def default_figures(trials: Trials, success: Mapping[str, Any]) -> list[Figure]:
    """The error; the success rate unless nothing succeeds, as under noise; each metric; and any images."""
    if trials.cells.empty:
        return []
    figures, criterion = [Figure(name="rre", **success)], Criterion.of(trials.scores, **success)
    if any(outcomes(rows, criterion).success.any() for rows in trials.pieces(criterion.on)):
        cells = trials.cells
        axes = numeric_axes(cells, readable_axes(cells, []))
        if len(axes) > 1 and cells[axes[1]].nunique() >= _FEWEST_PHASE_ROWS:
            figures.append(Figure(name="phase", kind="phase", **success))
        else:
            figures.append(Figure(name="success", y="success", **success))
    metrics = [name for name in trials.scores if name not in SCORES and _is_plain_metric(name)]
    for number, name in enumerate(metrics, 1):
        is_usable = name.isascii() and name[0] != "_" and name not in ("phase", "images")
        figures.append(Figure(name=name[:100] if is_usable else f"metric-{number}", y=name, **success))
    if has_pictures(trials):
        figures.append(Figure(name="images", kind="images"))
    return figures


def draw_each(trials: Trials, figures: list[Figure], options: Mapping[str, Any]) -> Iterator[tuple[Figure, Drawing]]:
    """One figure that cannot be drawn, perhaps for want of trials so far, does not cost the others."""
    for figure in figures:
        merged = {"where": {**figure.where, **options.get("where", {})}}
        merged_pool = {"pool": list(dict.fromkeys([*figure.pool, *options.get("pool", [])]))}
        try:
            changed = parse(
                Figure, {**figure.model_dump(), **options, **merged, **merged_pool, **success_options(figure, options)}
            )
            yield changed, draw(trials, changed)
        except InputError as error:
            say(f"Figure {figure.name} was not drawn: {error}")
