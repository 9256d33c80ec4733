"""A score or the success rate against one axis, with its spread and the trials themselves."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from gcs_analysis.data.axes import Groups, group_cells, levels, section_of
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import column_name, row_names, score_name
from gcs_analysis.plots.captions import lines_clause
from gcs_analysis.plots.floor import floor_values
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.panels import Content
from gcs_analysis.plots.scales import Scale, scale_of, tidy_log_axis
from gcs_analysis.plots.spread import Spread
from gcs_analysis.plots.style import legend_of, series_styles
from gcs_analysis.plots.text import literal, shortened
from gcs_analysis.plots.theory import Theory, crossings
from gcs_analysis.stats.estimates import score_columns, success_columns
from gcs_analysis.stats.notes import caveats, trial_counts
from gcs_analysis.stats.scoring import Criterion, values_of
from gcs_analysis.stats.slopes import WHAT_IS_FITTED, slope_columns
from gcs_analysis.theory.laws import INJECTIVE_EXPANSION
from gcs_ray.options.figure import Figure
from gcs_ray.runtime.errors import InputError, require_choice
from gcs_ray.storage.schema import NO_NETWORK

# More dots than these hide one another, and make a vector file slow to open.
_DOTS_PER_POINT, _DOTS = 100, 20_000
_OUTLIER_FACTOR = 2
_LAW_STYLE: dict[str, Any] = {"linewidth": 0.9, "marker": "_", "markersize": 7, "zorder": 4}
_FLOOR_STYLE: dict[str, Any] = {"linewidth": 1.0, "linestyle": (0, (8, 2, 1, 2, 1, 2)), "zorder": 2}


@dataclass(frozen=True)
class _Points:
    """What is drawn at each point, which is one group of cells.

    Attributes:
        numbers: A row for each point.
        line: The column that has the height of the line: "success", "mean" or "gmean".
        spread: What is drawn around it.
        name: What the height is, for the caption.
        y_label: The same, for the axis.
        notes: What a reader must know about these.
        dots: A row for each single trial that is drawn, with its "point" and its "value".
        theory: What the figure's law predicts, if it has one.
    """

    numbers: pd.DataFrame
    line: str
    spread: Spread
    name: str
    y_label: str
    notes: list[str] = field(default_factory=list)
    dots: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"point": np.empty(0, int), "value": np.empty(0)}))
    theory: Theory | None = None


def _success_points(counts: pd.DataFrame, layout: Layout, figure: Figure, criterion: Criterion) -> _Points:
    y_label = figure.labels.get("success", f"success ({criterion})")
    return _Points(
        counts, "success", Spread.of(layout, figure, "interval"), f"share of trials with {criterion}", y_label
    )


def _score_points(
    counts: pd.DataFrame, layout: Layout, figure: Figure, criterion: Criterion, groups: Groups
) -> _Points:
    trials, score, name = layout.trials, figure.score, score_name(figure.score, figure.labels)
    is_linear = trials.scores[score].scale == "linear"
    arithmetic = is_linear or (figure.built_in_law is not None and score == "mse")
    means = score_columns(trials, groups, score, arithmetic, criterion)
    numbers, line = pd.concat([counts, means], axis=1), "mean" if arithmetic else "gmean"
    if numbers[line].isna().all() and (counts["trials"] > counts["errors"] + counts["nans"]).any():
        raise InputError(f"no trial has a value of {score}")
    spread = Spread.of(layout, figure, "interval" if arithmetic else "sd")
    notes = list(means.attrs["notes"]) if spread.band == "interval" else []
    # On a logarithmic axis, a reader could not otherwise tell which mean it is.
    statistic = (
        "geometric " * (not arithmetic)
        + {"sd": "mean and SD", "interval": "mean, 95% interval", "none": "mean"}[spread.band]
    )
    y_label = figure.labels.get(score, name if is_linear else f"{name}\n({statistic})")
    points = _Points(numbers, line, spread, name, y_label, notes)
    if figure.floor and np.isfinite(floors := floor_values(trials, groups, score, arithmetic)).any():
        numbers["floor"] = floors
    if not spread.dots:
        return points
    most = max(min(_DOTS_PER_POINT, _DOTS // len(numbers)), 1)
    dots, has_more = _dots(trials, groups, score, most)
    return replace(points, dots=dots, notes=notes + [f"Dots are the first {most} trials at each point."] * has_more)


def _dots(trials: Trials, groups: Groups, score: str, most: int) -> tuple[pd.DataFrame, bool]:
    """The values of the first `most` trials at each point, and whether there are more."""

    def first_ones(dots: pd.DataFrame, count: int) -> pd.DataFrame:
        return dots.iloc[np.lexsort((dots["cell"], dots["trial"]))].groupby("point").head(count)

    def candidates(rows: pd.DataFrame) -> pd.DataFrame:
        values = values_of(rows, score, trials.scores[score])
        dots = rows[["cell", "trial"]].assign(point=groups.of_cell[rows["cell"]], value=values)
        return first_ones(dots.dropna(), most + 1)

    dots = pd.concat(map(candidates, trials.parts(score)), ignore_index=True)
    firsts = first_ones(dots, most)
    return firsts, len(firsts) < len(dots)


def _without_outliers(points: _Points) -> _Points:
    """Leave out the dots that lie far beyond all the bands. A few failed trials would flatten a figure of slopes."""
    values, edges = points.dots["value"], pd.Series(np.ravel(points.spread.ends(points.numbers, points.line)))
    is_far = (values < edges.min() / _OUTLIER_FACTOR) | (values > edges.max() * _OUTLIER_FACTOR)
    if not is_far.any():
        return points
    note = f"Not shown: {is_far.sum():,} of {len(values):,} dots, which lie far beyond the bands. The lines count them."
    return replace(points, dots=points.dots[~is_far], notes=[*points.notes, note])


def _floors(numbers: pd.DataFrame, layout: Layout, figure: Figure) -> tuple[np.ndarray, list[str]]:
    """The number of each point's floor, or -1; and the floors' names. The solvers of one network share a floor."""
    has_floor = numbers["floor"].notna().to_numpy() if "floor" in numbers else np.zeros(len(numbers), bool)
    owners = [axis for axis in layout.hue if section_of(axis) in ("network", "signal")]
    keys, place = levels(numbers[has_floor], owners)
    floor = np.full(len(numbers), -1)
    floor[has_floor] = place
    varying = [axis for axis in owners if numbers[axis][~numbers[axis].isin([NO_NETWORK])].nunique() > 1]
    names = row_names(keys[varying], figure.labels, shortened) if has_floor.any() else []
    title = figure.labels.get("representation_rre", "representation error")
    return floor, [literal(f"{title}: {name}" if name else title) for name in names]


def _paint_floor(ax: Axes, scale: Scale, places: np.ndarray, values: pd.Series, style: dict[str, Any]) -> None:
    """A line through the `values` at these `places`; or a short dash at each, where there is nothing to join."""
    heights = values.groupby(places).mean()
    if scale.numeric and len(heights) > 1:
        ax.plot(heights.index, heights, **style)
        return
    half = 0.04 * (np.ptp(scale.places) or abs(scale.places[0]) or 1) if scale.numeric else 0.5
    for place, height in heights.items():
        ax.plot([place - half, place + half], [height, height], **style)


def _paint_law(ax: Axes, theory: Theory, at: np.ndarray, places: np.ndarray, scale: Scale, figure: Figure) -> None:
    """The law along one line, whose points are `at`. Where it predicts a jump to success, that is drawn upright."""
    heights, ink = theory.numbers["law"].to_numpy()[at], rcParams["text.color"]
    jumps = crossings(places, theory.excess[at]) if scale.numeric else np.empty(0)
    for place in jumps:
        ax.axvline(place, color=ink, linewidth=_LAW_STYLE["linewidth"], zorder=_LAW_STYLE["zorder"])
    for side in np.split(np.arange(len(at)), np.searchsorted(places, jumps) if figure.score == "success" else []):
        is_exact = (heights[side] == 0) & (figure.score != "success") & ("law_m" in theory.numbers)
        ax.plot(places[side], np.where(is_exact, np.nan, heights[side]), color=ink, **_LAW_STYLE)


def _name_slopes(ax: Axes, slopes: pd.Series, styles: list[dict[str, Any]]) -> None:
    """Print the `slopes`, which are indexed by line. Each panel has its own, so they get a legend inside it."""
    lines, texts = [Line2D([], [], **styles[index]) for index in slopes.index], [f"{one:.2f}" for one in slopes]
    options: dict[str, Any] = {"title": "slope", "fontsize": "x-small", "title_fontsize": "x-small", "ncols": 2}
    ax.add_artist(Legend(ax, lines, texts, loc="upper right", **options))


def _description(layout: Layout, figure: Figure, points: _Points) -> str:
    counts = trial_counts(points.numbers)
    text = f"The {points.name} against {column_name(layout.x, figure.labels)}{lines_clause(layout, figure)}."
    what = {"success": "", "mean": "the mean ", "gmean": "the geometric mean "}[points.line]
    text += f" Each point is {what}of {counts}{points.spread.clause(points.line)}"
    text += "." if points.dots.empty else "; dots are single trials."
    if figure.slope:
        text += f" Each slope is of the logarithms, by least squares. {WHAT_IS_FITTED}"
    if "floor" in points.numbers:
        text += " The representation error is that of the nearest signal in the network's range, given the whole image."
    if figure.law:
        text += " The thin line with ticks is what theory predicts."
    if "law_m" in points.numbers:
        text += " A vertical line is where it predicts that success begins."
    return text


def _points(layout: Layout, figure: Figure) -> _Points:
    """With any law and slopes among the numbers."""
    trials = layout.trials
    require_choice("y", figure.score, ["success", *trials.scores])
    groups = group_cells(trials.cells, layout.columns, figure.pool)
    criterion = Criterion.of(trials.scores, figure.threshold, figure.on)
    counts = pd.concat([groups.keys, success_columns(trials, groups, criterion)], axis=1)
    if figure.score == "success":
        points = _success_points(counts, layout, figure, criterion)
    else:
        points = _score_points(counts, layout, figure, criterion, groups)
    if theory := Theory.of(figure, groups):
        points = replace(points, numbers=points.numbers.join(theory.numbers), theory=theory)
        points.notes.extend(theory.notes)
    if figure.slope:
        curve = levels(counts, layout.columns[:-1])[1]
        fits = slope_columns(trials, groups, curve, layout.x, figure.score).drop(columns="trials")
        points = replace(points, numbers=points.numbers.join(fits.iloc[curve].set_axis(counts.index)))
        points = _without_outliers(points)
    return points


def curves(layout: Layout, figure: Figure) -> Content:
    points, score = _points(layout, figure), figure.score
    numbers, line, dots = points.numbers, points.numbers[points.line], points.dots
    low, high = points.spread.ends(numbers, points.line)
    scale, column = scale_of(numbers, layout.x, figure.labels)
    if figure.slope:
        scale = replace(scale, logarithmic=True)
    hues, hue = levels(numbers, layout.hue)
    x = scale.places[column]
    if not scale.numeric:  # The lines' points stand side by side.
        x = x + 0.6 * ((hue + 0.5) / len(hues) - 0.5)
    styles, ink = series_styles(hues, layout, figure), rcParams["text.color"]
    floor, floor_names = _floors(numbers, layout, figure)
    floor_colours = [styles[hue[floor == index][0]]["color"] for index in range(len(floor_names))]
    floor_styles = [_FLOOR_STYLE | {"color": colour if len(floor_names) > 1 else ink} for colour in floor_colours]
    broken = (numbers["errors"] + numbers["nans"] > 0).to_numpy()
    cross: dict[str, Any] = {"color": ink, "marker": "x", "linestyle": "none", "markersize": 5}

    def paint_line(ax: Axes, at: np.ndarray, style: dict[str, Any]) -> None:
        tint: dict[str, Any] = {"color": style["color"], "linewidth": 0}
        points.spread.paint(ax, x[at], low[at], high[at], style["color"], scale.numeric and len(at) > 1)
        own = dots[dots["point"].isin(at)]
        ax.plot(x[own["point"]], own["value"], marker=style["marker"], ms=2.5, mew=0, alpha=0.35, **tint)
        ax.plot(x[at], line[at], zorder=3, **(style if scale.numeric else style | {"linestyle": "none"}))
        if points.theory:
            _paint_law(ax, points.theory, at, x[at], scale, figure)

    def paint(ax: Axes, in_panel: np.ndarray) -> None:
        scale.apply(ax.xaxis)
        for index in np.unique(hue[in_panel]):
            paint_line(ax, np.flatnonzero(in_panel & (hue == index)), styles[index])
        for index in np.unique(floor[in_panel & (floor >= 0)]):
            at = np.flatnonzero(in_panel & (floor == index))
            _paint_floor(ax, scale, scale.places[column[at]], numbers["floor"][at], floor_styles[index])
        if figure.slope:
            _name_slopes(ax, numbers["slope"][in_panel].groupby(hue[in_panel]).first().dropna(), styles)
        if (at := np.flatnonzero(in_panel & broken)).size:
            ax.plot(x[at], np.ones(len(at)), clip_on=False, transform=ax.get_xaxis_transform(), **cross)
        if figure.law == "unique_preimage" and layout.x == "network_expansion":
            ax.axvline(INJECTIVE_EXPANSION, color="0.4", linestyle=":", linewidth=1)
        if score == "success":
            ax.set_ylim(-0.03, 1.03)
        elif layout.trials.scores[score].scale == "log":
            around = pd.Series([*low, *high]) if dots.empty else dots["value"]
            tidy_log_axis(ax, pd.concat([around, line, numbers.get("law"), numbers.get("floor")]).to_numpy())
        ax.set_ylabel(literal(points.y_label))

    legend = legend_of(hues, styles, figure)
    legend += [(text, Line2D([], [], **style)) for text, style in zip(floor_names, floor_styles, strict=True)]
    if points.theory:
        legend.append((points.theory.legend, Line2D([], [], color=ink, **_LAW_STYLE)))
    if broken.any():
        legend.append(("errors or NaNs", Line2D([], [], **cross)))
    notes = caveats(layout.counted, [figure.on if score == "success" else score], figure.pool) + points.notes
    return Content(numbers, paint, notes, _description(layout, figure, points), legend)
