"""A score or the success rate against one axis, with its spread and the trials themselves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from gcs_analysis.data.axes import Groups, group, levels
from gcs_analysis.data.trials import Trials
from gcs_analysis.plots.layout import Layout
from gcs_analysis.plots.panels import Content
from gcs_analysis.plots.style import literal, names_of, scale_of, series_style
from gcs_analysis.stats import laws
from gcs_analysis.stats.estimates import score_columns, success_columns
from gcs_analysis.stats.scoring import Criterion, caveats, values_of
from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.figure import Figure

# More dots than these hide one another, and make a vector file slow to open.
_DOTS_PER_POINT, _DOTS = 100, 20_000
_LAW_STYLE: dict[str, Any] = {"color": "black", "linewidth": 0.9, "marker": "_", "markersize": 7, "zorder": 4}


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


def curves(layout: Layout, figure: Figure) -> Content:
    trials, score = layout.trials, figure.score
    require_choice("y", score, ["success", *trials.scores])
    groups, criterion = (
        group(trials.cells, layout.columns, figure.pool),
        Criterion.of(trials.scores, figure.threshold, figure.on),
    )
    numbers = pd.concat([groups.keys, success_columns(trials, groups, criterion)], axis=1)
    notes = caveats(trials, [figure.on if score == "success" else score], figure.pool)
    dots = pd.DataFrame({"point": np.empty(0, dtype=int), "value": np.empty(0)})
    is_linear = score == "success" or trials.scores[score].scale == "linear"
    if score == "success":
        line, low, high = numbers["success"], numbers["success_low"], numbers["success_high"]
        y_label = f"success ({criterion})"
    else:
        arithmetic = is_linear or figure.law == "noise"
        means = score_columns(trials, groups, score, arithmetic, criterion)
        numbers, notes = pd.concat([numbers, means], axis=1), notes + means.attrs["notes"] * arithmetic
        line, low, high, y_label = _spread(numbers, score, arithmetic)
        most = max(min(_DOTS_PER_POINT, _DOTS // len(numbers)), 1)
        dots, has_more = _dots(trials, groups, score, most)
        if dots.empty and (numbers["trials"] > numbers["errors"] + numbers["nans"]).any():
            raise InputError(f"no trial has a value of {score}")
        notes += [f"Dots are the first {most} trials at each point."] * has_more
    if figure.law:
        predicted = pd.Series(laws.predict(figure.law, groups.cells)).groupby(groups.of_cell).mean()
        numbers["law"] = predicted.to_numpy()

    scale, column = scale_of(numbers, layout.x)
    hues, hue = levels(numbers, layout.hue)
    x = scale.places[column]
    if not scale.numeric:
        x = x + 0.6 * ((hue + 0.5) / len(hues) - 0.5)
    styles = [series_style(index, len(hues)) for index in range(len(hues))]
    logarithmic = not is_linear and not dots.empty
    broken = (numbers["errors"] + numbers["nans"] > 0).to_numpy()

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
                ax.plot(x[at], numbers["law"][at], **_LAW_STYLE)
        if (at := np.flatnonzero(in_panel & broken)).size:
            ax.plot(x[at], np.ones(len(at)), "kx", ms=5, clip_on=False, transform=ax.get_xaxis_transform())
        if figure.law == "unique_preimage" and layout.x == "network_expansion":
            ax.axvline(laws.INJECTIVE_EXPANSION, color="0.4", linestyle=":", linewidth=1)
        if score == "success":
            ax.set_ylim(-0.03, 1.03)
        elif logarithmic:
            # An envelope around two modes reaches decades beyond any trial, and would squeeze them.
            seen = np.log(pd.concat([dots["value"], line, numbers.get("law")]).dropna())
            margin = 0.06 * max(np.ptp(seen), 1)
            ax.set_ylim(*np.exp([seen.min() - margin, seen.max() + margin]))
            ax.set_yscale("log")
            if np.ptp(seen) > np.log(1e3):
                ax.yaxis.set_minor_locator(NullLocator())
        ax.set_ylabel(literal(y_label))
        ax.grid(color="0.92", linewidth=0.6)
        ax.set_axisbelow(True)

    legend = [(name, Line2D([], [], **style)) for name, style in zip(names_of(hues), styles, strict=True) if name]
    if figure.law:
        legend.append((laws.FORMULAS[figure.law], Line2D([], [], **_LAW_STYLE)))
    if broken.any():
        legend.append(("errors or NaNs", Line2D([], [], color="black", marker="x", linestyle="none")))
    return Content(numbers, paint, notes, legend)


def _spread(numbers: pd.DataFrame, score: str, arithmetic: bool) -> tuple[pd.Series, pd.Series, pd.Series, str]:
    if arithmetic:
        return numbers["mean"], numbers["mean_low"], numbers["mean_high"], f"{score} (mean, 95% band)"
    mean, sd = numbers["gmean"], numbers["gsd"]
    return mean, mean / sd, mean * sd, f"{score} (geometric mean and SD)"
