"""Two solvers, networks or samplers on the same instances.

Trials with equal seed, m and number share their random draws, so only the pairs that disagree carry
information, and a difference shows with far fewer trials than two separate intervals would need.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import (
    ACCELERATION,
    amount_axis,
    as_text,
    cell_of_each_row,
    cells_of,
    free_axes,
    group,
    levels,
    part_of,
    require_axes,
    scores_of,
    select,
)
from gcs_analysis.data.baselines import copies_of_baselines
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats import intervals
from gcs_analysis.stats.dependence import Clusters, draw_sets
from gcs_analysis.stats.estimates import may_hide_a_mode
from gcs_analysis.stats.scoring import Criterion, caveats, outcomes, require_fraction, require_judged, values_of
from gcs_analysis.stats.study import study_of
from gcs_ray.core.errors import InputError, require_choice

_NO_INTERVAL = (
    "Where trials can be recovered exactly, the comparison of {score} has no interval: "
    "it is decided by the few pairs in which only one side succeeds. Its p-value is the sign test's there."
)
_OF_SUCCESS = ("success_a", "success_b", "only_a", "only_b", "difference", "p_value")


def compare(
    frame: pd.DataFrame,
    column: str,
    a: Any,
    b: Any,
    *,
    score: str | None = None,
    threshold: float | None = None,
    on: str = "rre",
    pool: Sequence[str] = (),
    confidence: float = 0.95,
) -> pd.DataFrame:
    """The trials with `column` = `a` against those with `column` = `b`, wherever both were run.

    `difference` is a's success rate less b's, with McNemar's exact `p_value`. `ratio` is the geometric
    mean of a's `score` over b's, in the pairs where both have one; a score on a linear scale gets their
    `mean_difference` instead. Either has a paired test's `score_p_value`. `score` defaults to `on`, or to psnr where
    exact recovery is not to be had. A baseline is paired with every network.

    Raises:
        InputError: If the two sides have no trials in common.
    """
    require_fraction("confidence", confidence)
    cells, scores = cells_of(frame), scores_of(frame)
    criterion = Criterion.of(scores, threshold, on)
    study = study_of(Trials.of(frame), criterion)
    also_rre, score = not (score or study.counts_success), score or (on if study.counts_success else study.quality[0])
    require_choice("score", score, scores)
    require_axes(cells, "column", [column])
    require_axes(cells, "pool", pool)
    if part_of(column) in (None, "draws"):
        raise InputError(f"trials that differ in {column} share no random draws, so they cannot be paired")
    first, second = (select(frame, {column: [value]}) for value in (a, b))
    if first["cell_id"].isin(second["cell_id"].unique()).any():
        raise InputError(f"{column} = {as_text(a)} and {as_text(b)} are the same trials")
    counted = pd.concat([first, second])
    if part_of(column) == "solver":
        first, second = _beside_each_network(first, second), _beside_each_network(second, first)
    counted.attrs = frame.attrs
    matched, extras, shown = _matching(first, second, column, pool)

    def paired(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        sides = zip((first, second), extras, strict=True)
        left, right = (_side(side, matched + own, criterion, name, confidence) for side, own in sides)
        pairs = left.merge(right, on=[*matched, "trial"], suffixes=("_a", "_b"))
        if pairs.empty:
            raise InputError(f"{column} = {as_text(a)} and {as_text(b)} have no seed, m and trial in common")
        keys, place = levels(pairs, shown)
        statistics = _statistics(pairs, place, len(keys), scores[name].scale == "linear", confidence)
        return pairs, pd.concat([keys, statistics], axis=1)

    pairs, table = paired(score)
    hidden = [] if study.counts_success else list(_OF_SUCCESS)
    if also_rre:
        table, hidden = table.join(paired(on)[1].filter(regex="^ratio(_low|_high)?$")), [*hidden, "ratio"]
    is_linear = scores[score].scale == "linear"
    meaning = f"mean_difference is a's {score} less b's" if is_linear else f"ratio is a's {score} over b's"
    table.attrs["hidden"] = hidden
    table.attrs["notes"] = [
        f"a is {column} = {as_text(a)}; b is {as_text(b)}.",
        *[f"Success is {criterion}; difference is a's success rate less b's."] * study.counts_success,
        f"{meaning}, and score_p_value is from the paired t-test{' on logarithms' * (not is_linear)}.",
        f"Intervals are {100 * confidence:g}%.",
        *[_NO_INTERVAL.format(score=score)] * bool((pairs["has_modes_a"] | pairs["has_modes_b"]).any()),
        *caveats(Trials.of(counted), [on, score], pool),
    ]
    return table


def _matching(
    first: pd.DataFrame, second: pd.DataFrame, column: str, pool: Sequence[str]
) -> tuple[list[str], list[list[str]], list[str]]:
    """The axes in which a pair agrees; each side's own axes; and the columns of the pairs that tell results apart.

    An option of the compared part is matched if it varies on both sides. If it varies on one, each of its values meets
    the whole of the other side. So do the networks of two solvers that have none in common, and the reverse.
    """
    cells = [cells_of(side) for side in (first, second)]
    both = pd.concat(cells, ignore_index=True)
    partner = {"solver": "network", "network": "solver"}.get(str(part_of(column)))
    is_apart = partner in both and not cells[0][partner].isin(cells[1][partner].unique()).any()

    def is_crossed(axis: str) -> bool:
        return is_apart and part_of(axis) == partner

    axes = free_axes(both, [column])
    own = [[x for x in free_axes(side, [column]) if _is_own(x, column) or is_crossed(x)] for side in cells]
    # Two patterns of one acceleration may differ a little in m.
    amount = amount_axis(both) if part_of(column) == "measurement" and column != ACCELERATION else "m"
    matched = [x for x in axes if not (_is_own(x, column) or is_crossed(x)) and x != "m"]
    matched += [*(x for x in own[0] if x in own[1] and not is_crossed(x) and x != amount), amount]
    extras = [[x for x in side if x not in matched] for side in own]
    # A pooled column may stand for an axis, as coherence does for a blend's position. That axis is pooled too.
    pooled = {*pool, *axes} - {*free_axes(both, [column, *pool])}
    pooled |= {"m"} if ACCELERATION in pooled else set()
    if repeated := [x for x in extras[0] + extras[1] if x in pooled]:
        raise InputError(f"pooling {repeated[0]} would count the other side's trials more than once")
    twice = set(extras[0]) & set(extras[1])
    shown = [f"{x}_{end}" if x in twice else x for side, end in zip(extras, "ab", strict=True) for x in side]
    return matched, extras, [*shown, *(x for x in matched if x not in pooled)]


def _beside_each_network(side: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """With its baselines' rows repeated for each network of either side."""
    cells = cells_of(pd.concat([side, other]))
    copies = copies_of_baselines(cells)
    originals = cells["cell_id"].astype(str).to_numpy()[copies.pop("original")]
    described = [name for name in copies if part_of(name) == "network"]
    copies = copies[described].assign(cell_id=originals, copy=[f"{cell} {i}" for i, cell in enumerate(originals)])
    rows = side.drop(columns=described).astype({"cell_id": str}).merge(copies, on="cell_id")
    if rows.empty:
        return side
    joined = pd.concat([side[~side["cell_id"].isin(originals)], rows.assign(cell_id=rows["copy"])[side.columns]])
    joined.attrs = side.attrs
    return joined


def _is_own(axis: str, column: str) -> bool:
    return part_of(axis) == part_of(column) or axis == "variant"


def _side(frame: pd.DataFrame, axes: list[str], criterion: Criterion, name: str, confidence: float) -> pd.DataFrame:
    trials, cell, state = Trials.of(frame), cell_of_each_row(frame), outcomes(frame, criterion)
    require_judged(criterion, state.finished.sum(), (state.finished & state.judged).sum())
    groups, values = group(trials.cells), values_of(frame, name, trials.scores[name])
    return frame[[*axes, "trial"]].assign(
        won=state.success,
        value=values if trials.scores[name].scale == "linear" else np.log(values),
        draw_set=draw_sets(trials.cells)[cell],
        has_modes=may_hide_a_mode(trials, groups, criterion, confidence)[0, groups.of_cell[cell]],
        cell=cell,
    )[state.judged]


def _share_independent(pairs: pd.DataFrame, place: np.ndarray, values: np.ndarray, confidence: float) -> np.ndarray:
    units, unit = levels(pairs.assign(place=place), ["place", "draw_set_a", "cell_a", "cell_b"])
    lengths = pairs["trial"].groupby(unit).max().to_numpy() + 1
    clusters = Clusters(units["place"].to_numpy(), units["draw_set_a"].to_numpy(), lengths)
    clusters.add(unit, pairs["trial"].to_numpy(), values - intervals.moments(values, place, place.max() + 1)[1][place])
    return clusters.share_independent(confidence)


def _statistics(pairs: pd.DataFrame, place: np.ndarray, size: int, is_linear: bool, confidence: float) -> pd.DataFrame:
    a, b = pairs["won_a"].to_numpy(), pairs["won_b"].to_numpy()
    count, wins_a, wins_b, only_a, only_b = (
        np.bincount(place[mask], minlength=size) for mask in (slice(None), a, b, a & ~b, b & ~a)
    )
    share = _share_independent(pairs, place, a.astype(float) - b, confidence)
    low, high = intervals.paired_difference(share * only_a, share * only_b, share * count, confidence)
    changes = (pairs["value_a"] - pairs["value_b"]).to_numpy()
    scored, mean, sd = intervals.moments(changes, place, size)
    independent = _share_independent(pairs, place, changes, confidence)
    ends = intervals.student(independent * scored, mean, sd, confidence)
    signs = (independent * np.bincount(place, side, size) for side in (changes > 0, changes < 0))
    tests = intervals.mcnemar(*signs), intervals.student_p_value(independent * scored, mean, sd)
    has_modes = np.bincount(place, pairs["has_modes_a"] | pairs["has_modes_b"], size) > 0
    name, numbers = "mean_difference" if is_linear else "ratio", [mean, *np.where(has_modes, np.nan, ends)]
    with np.errstate(over="ignore"):
        numbers = numbers if is_linear else list(np.exp(numbers))
    return pd.DataFrame(
        {
            "pairs": count,
            "success_a": wins_a / count,
            "success_b": wins_b / count,
            "only_a": only_a,
            "only_b": only_b,
            "difference": (only_a - only_b) / count,
            "difference_low": low,
            "difference_high": high,
            "p_value": intervals.mcnemar(share * only_a, share * only_b),
            **dict(zip((name, f"{name}_low", f"{name}_high"), numbers, strict=True)),
            "score_p_value": np.where(has_modes, *tests),
        }
    )
