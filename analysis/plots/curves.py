"""A score or the success rate against one axis, with its spread and the trials themselves."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from gcs_analysis.data.axes import Groups, group, levels, part_of
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import column_name, row_names, score_name
from gcs_analysis.plots.captions import subjects
from gcs_analysis.plots.floor import floor_values
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.panels import Content
from gcs_analysis.plots.style import legend_of, literal, scale_of, series_styles, shortened, tidy_log_axis
from gcs_analysis.stats import laws
from gcs_analysis.stats.estimates import score_columns, success_columns
from gcs_analysis.stats.scoring import Criterion, caveats, trial_counts, values_of
from gcs_analysis.stats.slopes import slope_columns
from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.figure import Figure
from gcs_ray.core.schema import NO_NETWORK

# More dots than these hide one another, and make a vector file slow to open.
_DOTS_PER_POINT, _DOTS = 100, 20_000
_LAW_STYLE: dict[str, Any] = {"linewidth": 0.9, "marker": "_", "markersize": 7, "zorder": 4}
_FLOOR_STYLE: dict[str, Any] = {"linewidth": 1.0, "linestyle": (0, (8, 2, 1, 2, 1, 2)), "zorder": 2}


def _dots(trials: Trials, groups: Groups, score: str, most: int) -> tuple[pd.DataFrame, bool]:
    """The values of the first `most` trials at each point, and whether there are more."""
    firsts, total = [], 0
    for rows in trials.pieces(score):
        values = values_of(rows, score, trials.scores[score])
        dots = rows[["cell", "trial"]].assign(point=groups.of_cell[rows["cell"]], value=values).dropna()
        firsts.append(dots.groupby("point").head(most))
        total += len(dots)
    dots = pd.concat(firsts, ignore_index=True).sort_values(["trial", "cell"]).groupby("point").head(most)
    return dots, len(dots) < total


def _floors(numbers: pd.DataFrame, layout: Layout, figure: Figure) -> tuple[np.ndarray, list[str]]:
    """Each point's floor as a number, and the floors' names. The solvers of one network share a floor."""
    has_floor = numbers["floor"].notna().to_numpy() if "floor" in numbers else np.zeros(len(numbers), bool)
    owners = [axis for axis in layout.hue if part_of(axis) in ("network", "signal")]
    keys, place = levels(numbers[has_floor], owners)
    floor = np.full(len(numbers), -1)
    floor[has_floor] = place
    telling = [axis for axis in owners if numbers[axis][~numbers[axis].isin([NO_NETWORK])].nunique() > 1]
    names = row_names(keys[telling], figure.labels, shortened) if has_floor.any() else []
    title = figure.labels.get("representation_rre", "representation error")
    return floor, [literal(f"{title}: {name}" if name else title) for name in names]


def _name_slopes(ax: Axes, slopes: pd.Series, styles: list[dict[str, Any]]) -> None:
    """Within the panel, since a line's slope differs from panel to panel. `slopes` are by line."""
    lines, texts = [Line2D([], [], **styles[index]) for index in slopes.index], [f"{one:.2f}" for one in slopes]
    options: dict[str, Any] = {"title": "slope", "fontsize": "x-small", "title_fontsize": "x-small", "ncols": 2}
    ax.add_artist(Legend(ax, lines, texts, loc="upper right", **options))


def _description(layout: Layout, figure: Figure, numbers: pd.DataFrame, name: str) -> str:
    lines = f", with a line for each {subjects(layout.hue, figure)}" * bool(layout.hue)
    counts = trial_counts(list(numbers["trials"]))
    if figure.score == "success":
        points = f"Each point is of {counts}, with its 95% interval."
    elif "mean" in numbers:
        points = f"Each point is the mean of {counts}, with its 95% interval; dots are single trials."
    else:
        points = f"Each point is the geometric mean of {counts}, within one geometric SD; dots are single trials."
    floor = " The representation error is that of the nearest signal in the network's range, given the whole image."
    law = " The thin line with ticks is what theory predicts."
    points += " Each slope is of the logarithms, by least squares over the whole line." * figure.slope
    opening = f"The {name} against {column_name(layout.x, figure.labels)}{lines}."
    return f"{opening} {points}{floor * ('floor' in numbers)}{law * bool(figure.law)}"


def curves(layout: Layout, figure: Figure) -> Content:
    trials, score = layout.trials, figure.score
    require_choice("y", score, ["success", *trials.scores])
    groups = group(trials.cells, layout.columns, figure.pool)
    criterion = Criterion.of(trials.scores, figure.threshold, figure.on)
    numbers = pd.concat([groups.keys, success_columns(trials, groups, criterion)], axis=1)
    notes = caveats(layout.counted, [figure.on if score == "success" else score], figure.pool)
    dots = pd.DataFrame({"point": np.empty(0, dtype=int), "value": np.empty(0)})
    is_linear = score == "success" or trials.scores[score].scale == "linear"
    if score == "success":
        line, low, high = numbers["success"], numbers["success_low"], numbers["success_high"]
        name, y_label = f"share of trials with {criterion}", figure.labels.get(score, f"success ({criterion})")
    else:
        arithmetic, name = is_linear or figure.law == "noise", score_name(score, figure.labels)
        means = score_columns(trials, groups, score, arithmetic, criterion)
        numbers, notes = pd.concat([numbers, means], axis=1), notes + means.attrs["notes"] * arithmetic
        line, low, high = _spread(numbers, arithmetic)
        # On a logarithmic axis, a reader could not tell which mean it is.
        statistic = "" if is_linear else "\n(mean, 95% band)" if arithmetic else "\n(geometric mean and SD)"
        y_label = figure.labels.get(score, name + statistic)
        most = max(min(_DOTS_PER_POINT, _DOTS // len(numbers)), 1)
        dots, has_more = _dots(trials, groups, score, most)
        if dots.empty and (numbers["trials"] > numbers["errors"] + numbers["nans"]).any():
            raise InputError(f"no trial has a value of {score}")
        notes += [f"Dots are the first {most} trials at each point."] * has_more
        if figure.floor and np.isfinite(floors := floor_values(trials, groups, score, arithmetic)).any():
            numbers["floor"] = floors
    if figure.law:
        predicted = pd.Series(laws.predict(figure.law, groups.cells)).groupby(groups.of_cell).mean()
        numbers["law"] = predicted.to_numpy()

    scale, column = scale_of(numbers, layout.x, figure.labels)
    if figure.slope:
        curve = levels(numbers, layout.columns[:-1])[1]
        fits = slope_columns(trials, groups, curve, layout.x, score).drop(columns="trials")
        numbers, scale = numbers.join(fits.iloc[curve].set_axis(numbers.index)), replace(scale, logarithmic=True)
    hues, hue = levels(numbers, layout.hue)
    x = scale.places[column]
    if not scale.numeric:
        x = x + 0.6 * ((hue + 0.5) / len(hues) - 0.5)
    styles, ink = series_styles(hues, figure), rcParams["text.color"]
    floor, floor_names = _floors(numbers, layout, figure)
    floor_colours = [styles[hue[floor == index][0]]["color"] for index in range(len(floor_names))]
    floor_styles = [_FLOOR_STYLE | {"color": colour if len(floor_names) > 1 else ink} for colour in floor_colours]
    broken = (numbers["errors"] + numbers["nans"] > 0).to_numpy()
    cross: dict[str, Any] = {"color": ink, "marker": "x", "linestyle": "none", "markersize": 5}

    def paint_floor(ax: Axes, at: np.ndarray, style: dict[str, Any]) -> None:
        heights = numbers["floor"][at].groupby(scale.places[column[at]]).mean()
        if scale.numeric and len(heights) > 1:
            ax.plot(heights.index, heights, **style)
        else:
            half = 0.5 if not scale.numeric else 0.04 * (np.ptp(scale.places) or abs(scale.places[0]) or 1)
            for place, height in heights.items():
                ax.plot([place - half, place + half], [height, height], **style)

    def paint(ax: Axes, in_panel: np.ndarray) -> None:
        scale.apply(ax.xaxis)
        for index in np.unique(hue[in_panel]):
            at, style = np.flatnonzero(in_panel & (hue == index)), styles[index]
            tint: dict[str, Any] = {"color": style["color"], "linewidth": 0}
            if scale.numeric and len(at) > 1:
                ax.fill_between(x[at], low[at], high[at], alpha=0.16 if len(hues) <= 8 else 0.05, **tint)
            else:
                ax.vlines(x[at], low[at], high[at], color=style["color"], linewidth=6, alpha=0.25)
            own = dots[dots["point"].isin(at)]
            ax.plot(x[own["point"]], own["value"], marker=style["marker"], ms=2.5, mew=0, alpha=0.35, **tint)
            ax.plot(x[at], line[at], zorder=3, **(style if scale.numeric else style | {"linestyle": "none"}))
            if figure.law:
                ax.plot(x[at], numbers["law"][at], color=ink, **_LAW_STYLE)
        for index in np.unique(floor[in_panel & (floor >= 0)]):
            paint_floor(ax, np.flatnonzero(in_panel & (floor == index)), floor_styles[index])
        if figure.slope:
            _name_slopes(ax, numbers["slope"][in_panel].groupby(hue[in_panel]).first().dropna(), styles)
        if (at := np.flatnonzero(in_panel & broken)).size:
            ax.plot(x[at], np.ones(len(at)), clip_on=False, transform=ax.get_xaxis_transform(), **cross)
        if figure.law == "unique_preimage" and layout.x == "network_expansion":
            ax.axvline(laws.INJECTIVE_EXPANSION, color="0.4", linestyle=":", linewidth=1)
        if score == "success":
            ax.set_ylim(-0.03, 1.03)
        elif not is_linear:
            tidy_log_axis(ax, pd.concat([dots["value"], line, numbers.get("law"), numbers.get("floor")]).to_numpy())
        ax.set_ylabel(literal(y_label))

    legend = legend_of(hues, styles, figure)
    legend += [(text, Line2D([], [], **style)) for text, style in zip(floor_names, floor_styles, strict=True)]
    if figure.law:
        legend.append((laws.FORMULAS[figure.law], Line2D([], [], color=ink, **_LAW_STYLE)))
    if broken.any():
        legend.append(("errors or NaNs", Line2D([], [], **cross)))
    return Content(numbers, paint, notes, _description(layout, figure, numbers, name), legend)


def _spread(numbers: pd.DataFrame, arithmetic: bool) -> tuple[pd.Series, pd.Series, pd.Series]:
    if arithmetic:
        return numbers["mean"], numbers["mean_low"], numbers["mean_high"]
    mean, sd = numbers["gmean"], numbers["gsd"]
    return mean, mean / sd, mean * sd
