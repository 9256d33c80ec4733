"""The figures that a sweep gets if its spec asks for none."""

from collections.abc import Mapping
from typing import Any

from gcs_analysis.data.spec import spec_of
from gcs_analysis.data.trials import Trials
from gcs_analysis.plots.images import pictured
from gcs_analysis.plots.layout import many_repeats, numeric_axes, readable_axes
from gcs_analysis.stats.scoring import Criterion, outcomes
from gcs_analysis.stats.study import study_of
from gcs_ray.options.figure import Figure
from gcs_ray.storage.output import Output
from gcs_ray.storage.schema import HISTORY, HISTORY_CLOCKS
from gcs_ray.storage.scores import SCORES, STATS_PREFIX

# A second axis of numbers with this many values makes a phase portrait, in place of curves of success.
_FEWEST_PHASE_ROWS = 4


def _has_pictures(trials: Trials) -> bool:
    return (rows := pictured(trials)) is not None and not rows.empty


def _has_histories(trials: Trials) -> bool:
    return HISTORY in trials.frame and any(rows[HISTORY].notna().any() for rows in trials.parts(HISTORY))


def _is_plain_metric(name: str) -> bool:
    """Whether a score is neither a solver's statistic nor an earlier version of a metric."""
    return not name.startswith(STATS_PREFIX) and "@" not in name


def default_figures(trials: Trials, success: Mapping[str, Any]) -> list[Figure]:
    """The figures that suit the trials. `success` has the `on` and `threshold` that say what success is.

    They are PSNR and SSIM in a study of image quality; the error; the success rate, if any trial succeeds; each of the
    spec's metrics; and any images and histories.
    """
    if trials.cells.empty:
        return []
    criterion = Criterion.of(trials.scores, **success)
    study = study_of(trials, criterion)
    figures = [Figure(name=name, y=name, **success) for name in (*study.quality, "rre")]
    if study.counts_success and any(outcomes(rows, criterion).success.any() for rows in trials.parts(criterion.on)):
        cells = trials.cells
        axes = numeric_axes(cells, readable_axes(cells, []))
        if len(axes) > 1 and cells[axes[1]].nunique() >= _FEWEST_PHASE_ROWS:
            figures.append(Figure(name="phase", kind="phase", **success))
        else:
            figures.append(Figure(name="success", y="success", **success))
    metrics = [name for name in trials.scores if name not in (*SCORES, *study.quality) and _is_plain_metric(name)]
    for number, name in enumerate(metrics, 1):
        suits_a_file = name.isascii() and name[0] != "_" and name not in ("phase", "images")
        figures.append(Figure(name=name[:100] if suits_a_file else f"metric-{number}", y=name, **success))
    if _has_pictures(trials):
        figures.append(Figure(name="images", kind="images"))
    if _has_histories(trials):
        score = "psnr" if study.quality else "rre"
        figures += [Figure(name=clock, kind="convergence", x=clock, y=score) for clock in HISTORY_CLOCKS]
    return [figure.model_copy(update={"pool": many_repeats(trials.cells)}) for figure in figures]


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
