"""The table that a paper prints: a row for each method, a column for each acceleration or m, and the best marked."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import ACCELERATION, amount_axis, group, levels
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import Labels, column_name, method_axes, row_names, score_name, value_name
from gcs_analysis.stats.estimates import mean_columns, success_columns
from gcs_analysis.stats.scoring import Criterion, caveats, require_fraction, trial_counts
from gcs_analysis.stats.study import DECIMALS, study_of
from gcs_ray.core.errors import InputError, require_choice

_MOST_COLUMNS = 200


def _is_best(means: pd.Series, contest: np.ndarray, better: str) -> np.ndarray:
    """Which have the best mean of their contest. A method that stands alone is not marked."""
    rivals = means.groupby(contest)
    best: np.ndarray = (
        (means == rivals.transform("min" if better == "lower" else "max")) & (rivals.transform("count") > 1)
    ).to_numpy()
    return best


def methods_table(
    frame: pd.DataFrame,
    *,
    scores: Sequence[str] = (),
    by: str | None = None,
    pool: Sequence[str] = (),
    confidence: float = 0.95,
    labels: Labels | None = None,
) -> pd.DataFrame:
    """The mean of each score for each method, which is a solver with its network and options.

    Args:
        frame: From `load`.
        scores: By default psnr and ssim where exact recovery is not to be had, and otherwise rre.
        by: The axis whose values are the columns; by default the acceleration, or else m.
        pool: Axes to average over. Any other axis that varies gives a section of the table.
        confidence: The level of the intervals.
        labels: The text to show for a label, a column or a score.

    Returns:
        Columns such as "m = 50", each followed by the same with "_low", "_high" and "_best". Within a section and a
        column, the best mean is marked.

    Raises:
        InputError: For a score or a column that the frame lacks.
    """
    require_fraction("confidence", confidence)
    trials, labels = Trials.of(frame), labels or {}
    scores, by = list(dict.fromkeys(scores or study_of(trials).quality or ["rre"])), by or amount_axis(trials.cells)
    for score in scores:
        require_choice("score", score, trials.scores)
    if by in pool:
        raise InputError(f"{by} gives the table's columns, so it cannot be pooled; choose other columns with by")
    groups, criterion = group(trials.cells, [by], pool), Criterion.of(trials.scores)
    others = list(groups.keys.columns.drop(by))
    methods = method_axes(others)
    settings = [axis for axis in others if axis not in methods]
    (lines, line), (values, column) = levels(groups.keys, [*settings, *methods]), levels(groups.keys, [by])
    if len(values) > _MOST_COLUMNS:
        raise InputError(f"{by} has {len(values):,} values, with room for {_MOST_COLUMNS} columns. Choose with where")
    headings = [f"{column_name(by, labels)} = {value_name(value, labels)}" for value in values[by]]
    if len(set(headings)) < len(headings):
        headings = [f"{column_name(by, labels)} = {value}" for value in values[by]]
    solvers = groups.cells["solver"].groupby(line[groups.of_cell]).first()
    names = row_names(lines[methods], labels) if methods else [value_name(solver, labels) for solver in solvers]
    titles = [column_name(axis, labels) for axis in settings]
    titles = titles if len({*titles, "score", "method"}) == len(titles) + 2 else settings
    described = {
        title: [value_name(value, labels) for value in lines[axis]]
        for title, axis in zip(titles, settings, strict=True)
    }

    parts, notes = [], []
    for score in scores:
        means = mean_columns(trials, groups, score, criterion, confidence)
        notes += means.attrs["notes"]
        means["_best"] = _is_best(means[""], levels(groups.keys, [*settings, by])[1], trials.scores[score].better)
        entries: dict[str, pd.Series] = {}
        for place, heading in enumerate(headings):
            own = means[column == place].set_axis(line[column == place]).reindex(lines.index)
            entries |= {f"{heading}{end}": own[end].eq(True) if end == "_best" else own[end] for end in own}
        parts.append(pd.DataFrame({"score": score_name(score, labels), **described, "method": names, **entries}))
    table = pd.concat(parts, ignore_index=True)

    counts = success_columns(trials, groups, criterion)["trials"]
    is_geometric = any(trials.scores[score].scale == "log" for score in scores)
    short = [f"{value_name(value, labels)}\N{MULTIPLICATION SIGN}" for value in values[by]]
    table.attrs = {
        "row_names": "method",
        "decimals": {score_name(score, labels): DECIMALS.get(score) for score in scores},
        "headings": dict(zip(headings, short, strict=True)) if by == ACCELERATION else {},
        "notes": [
            f"Each entry is the mean of {trial_counts(list(counts))}{', geometric for errors' * is_geometric}, with "
            f"its {100 * confidence:g}% interval. The best for each {column_name(by, labels)} is marked.",
            *dict.fromkeys(notes),
            *caveats(trials, scores, pool),
        ],
    }
    return table
