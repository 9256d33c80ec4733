"""Two solvers, networks or samplers on the same instances.

Trials with equal seed, m and number share their random draws, so only the pairs that disagree carry
information, and a difference shows with far fewer trials than two separate intervals would need.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups, as_text, group_cells, levels, require_axes, section_of
from gcs_analysis.data.pairing import beside_each_network, pairing
from gcs_analysis.data.selection import select
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats import intervals
from gcs_analysis.stats.estimates import ONE_BATCH
from gcs_analysis.stats.modes import may_hide_a_mode
from gcs_analysis.stats.notes import caveats
from gcs_analysis.stats.scoring import Criterion, outcomes, require_fraction, require_judged, values_of
from gcs_analysis.stats.study import study_of
from gcs_analysis.stats.units import Units, shown_counts
from gcs_ray.options.figure import Scalar
from gcs_ray.runtime.errors import InputError, require_choice
from gcs_ray.storage.scores import Score

_NO_INTERVAL = (
    "Where trials can be recovered exactly, the comparison of {score} has no interval: "
    "it is decided by the few pairs in which only one side succeeds. Its p-value is the sign test's there."
)
_OF_SUCCESS = ("success_a", "success_b", "only_a", "only_b", "difference", "p_value")


def compare(
    frame: pd.DataFrame,
    column: str,
    a: Scalar | Sequence[Scalar],
    b: Scalar | Sequence[Scalar],
    *,
    score: str | None = None,
    threshold: float | None = None,
    on: str = "rre",
    pool: Sequence[str] = (),
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Compare two solvers, networks or measurements on the same instances. This is `gcs-ray table --compare`.

    Two trials are a pair if they have the same seed, m and trial number, and so the same random draws. A baseline is
    paired with every network. Solvers that have no network in common are compared across their networks, and two
    sampling patterns are compared at equal acceleration, even if their m differ a little.

    Items weigh equally. Intervals and tests count groups of items, or else items, and not their repeated trials.

    Args:
        frame: Trials, as `load` returns them.
        column: The column in which the two sides differ, such as "solver" or "network_depth".
        a: Its value on the first side.
        b: Its value on the second side.
        score: The score to compare. Left out, it is `on`; or `psnr`, in a study of real images or noise that sets no
            threshold.
        threshold: A trial succeeds when its score `on` is better than this. Left out, it is 1e-5, which only `rre` and
            `latent_rre` allow.
        on: The score that decides success.
        pool: Axes to average over. Every other axis that varies stays a column of the table.
        confidence: The level of the intervals, between 0 and 1.

    Returns:
        A row for each setting in which both sides were run. These are its columns.

        - The other axes that vary, and `m` or the acceleration. An axis that each side has for itself appears twice,
          ending in `_a` and `_b`.
        - `pairs`: The number of pairs.
        - `items`, `groups`: The numbers of those, where items are repeated or grouped.
        - `success_a`, `success_b`: The two success rates.
        - `only_a`, `only_b`: The numbers of pairs in which only that side succeeded.
        - `difference`, `difference_low`, `difference_high`: a's success rate less b's, and its interval.
        - `p_value`: McNemar's exact test of equal success rates.
        - `ratio`, `ratio_low`, `ratio_high`: The geometric mean of a's `score` over b's, in the pairs where both have
          one, and its interval. Where `score` defaults to `psnr`, these are of `rre`.
        - `mean_difference`, `mean_difference_low`, `mean_difference_high`: In place of the ratio, for a score on a
          linear scale: the mean of a's `score` less b's, and its interval.
        - `score_p_value`: The paired t-test of equal scores. Where trials can be recovered exactly, it is the sign
          test, and the score's interval is NaN.

    Raises:
        InputError: If a column or a value is not in the frame, or the two sides have no trials to pair.

    Examples:
        >>> import gcs_analysis
        >>> frame = gcs_analysis.load("runs/digits")
        >>> table = gcs_analysis.compare(frame, "network", "low coherence", "high coherence").set_index("m")
        >>> table.loc[15, ["difference", "p_value"]].tolist()  # neither succeeds with so few measurements
        [0.0, 1.0]
    """
    require_fraction("confidence", confidence)
    trials = Trials.of(frame)
    cells, scores = trials.cells, trials.scores
    criterion = Criterion.of(scores, threshold, on)
    study = study_of(trials, criterion)
    is_by_quality = not score and not study.counts_success
    score = score or (study.quality[0] if is_by_quality else on)
    require_choice("score", score, scores)
    require_axes(cells, "column", [column])
    require_axes(cells, "pool", pool)
    if section_of(column) in (None, "draws"):
        raise InputError(f"trials that differ in {column} share no random draws, so they cannot be paired")
    first, second = (select(cells, {column: [value]}) for value in (a, b))
    if first["cell_id"].isin(second["cell_id"].unique()).any():
        raise InputError(f"{column} = {as_text(a)} and {as_text(b)} are the same trials")
    counted = trials.in_cells(pd.concat([first, second]))  # Each trial once, for the notes.
    if section_of(column) == "solver":
        first, second = beside_each_network(first, second), beside_each_network(second, first)
    matched, unmatched, shown = pairing(first, second, column, pool)
    sides = [_with_modes(trials.in_cells(side), criterion, confidence) for side in (first, second)]
    left, right = (
        side.cells[matched + own].assign(cell=np.arange(len(side.cells)))
        for side, own in zip(sides, unmatched, strict=True)
    )
    # Each link is a cell of one side with one of the other. From here on, each side has a cell for each link.
    links = left.merge(right, on=matched, suffixes=("_a", "_b"))
    side_a, side_b = (
        side.as_cells(side.cells.iloc[sources], sources)
        for side, sources in zip(sides, links[["cell_a", "cell_b"]].to_numpy().T, strict=True)
    )
    keys, row = levels(links, shown)
    groups = Groups(keys, side_a.cells, row)
    # Two data sets that are compared may differ in how many items and groups they have.
    of_b = ["item_b", "group_b"] if column in ("signal", "signal_data") else []

    def paired(name: str) -> tuple[pd.DataFrame, bool]:
        """The table for one score, and whether any of its rows has no interval for fear of a hidden mode."""
        statistics = partial(_statistics, (side_a, side_b), groups, criterion, name, of_b, confidence)
        found = side_a.by_group(groups, statistics, name, on, "batch")
        if not found["trials"].any():
            raise InputError(f"{column} = {as_text(a)} and {as_text(b)} have no seed, m and trial in common")
        counts, has_pairs, has_modes = shown_counts(found), found["trials"] > 0, found.pop("has_modes").any()
        numbers = {name: values for name, values in found.items() if name not in ("trials", "items", "number")}
        table = keys.assign(pairs=counts.pop("trials"), **counts, **numbers)
        return table[has_pairs].reset_index(drop=True), bool(has_modes)

    table, has_modes = paired(score)
    hidden: list[str] = []
    notes = [f"a is {column} = {as_text(a)}; b is {as_text(b)}."]
    if study.counts_success:
        notes.append(f"Success is {criterion}; difference is a's success rate less b's.")
    else:
        hidden += _OF_SUCCESS
    if is_by_quality:  # The ratio of the errors is there too, for CSV.
        table = table.join(paired(on)[0].filter(regex="^ratio(_low|_high)?$"))
        hidden.append("ratio")
    if scores[score].scale == "linear":
        notes.append(f"mean_difference is a's {score} less b's, and score_p_value is from the paired t-test.")
    else:
        notes.append(f"ratio is a's {score} over b's, and score_p_value is from the paired t-test on logarithms.")
    notes.append(f"Intervals are {100 * confidence:g}%.")
    if has_modes:
        notes.append(_NO_INTERVAL.format(score=score))
    if score == "seconds" and table["score_p_value"].isna().any():
        notes.append(ONE_BATCH)
    table.attrs = {"hidden": hidden, "notes": notes + caveats(counted, [on, score], pool)}
    return table


def _with_modes(side: Trials, criterion: Criterion, confidence: float) -> Trials:
    """One side, whose cells say in "has_modes" whether they may hide a mode. It must have the criterion's score."""
    states = (outcomes(rows, criterion) for rows in side.parts(criterion.on))
    require_judged(criterion, *np.array([(one.finished.any(), (one.finished & one.judged).any()) for one in states]).T)
    groups = group_cells(side.cells)
    has_modes = may_hide_a_mode(side, groups, criterion, confidence).mean[groups.of_cell]
    return replace(side, cells=side.cells.assign(has_modes=has_modes))


def _judged(side: Trials, rows: pd.DataFrame, criterion: Criterion, name: str) -> pd.DataFrame:
    """What the statistics need of some of one side's rows. "value" is the score `name`, or its logarithm."""
    state, values = outcomes(rows, criterion), values_of(rows, name, side.scores[name])
    return rows.filter(["cell", "trial", "rre", "item", "group", "batch"]).assign(
        won=state.success,
        value=values if side.scores[name].scale == "linear" else np.log(values),
        has_modes=side.cells["has_modes"].to_numpy()[rows["cell"]],
    )[state.judged]


def _statistics(
    sides: tuple[Trials, Trials],
    groups: Groups,
    criterion: Criterion,
    name: str,
    rivals: list[str],
    confidence: float,
    rows: pd.DataFrame,
) -> dict[str, np.ndarray]:
    """The table's numbers, from some `rows` of the first side and their partners."""
    partners = sides[1].rows(name, criterion.on, "batch", cells=rows["cell"].unique())
    left, right = (_judged(side, own, criterion, name) for side, own in zip(sides, (rows, partners), strict=True))
    pairs = left.merge(right, on=["cell", "trial"], suffixes=("_a", "_b"))
    pairs["rre"], pairs["has_modes"] = pairs["rre_a"] + pairs["rre_b"], pairs["has_modes_a"] | pairs["has_modes_b"]
    for column in ("item", "group"):
        if f"{column}_a" in pairs:  # A trial that raised an exception has neither.
            own, other = pairs[f"{column}_a"], pairs[f"{column}_b"]
            pairs[column] = own.where(own.notna(), other)

    def units_of(pairs: pd.DataFrame, rivals: list[str]) -> Units:
        return Units(pairs, groups.cells, groups.of_cell[pairs["cell"]], len(groups.keys), rivals)

    units = units_of(pairs, rivals)
    found = _success_statistics(pairs, units, confidence) | {"has_modes": units.total(pairs["has_modes"].to_numpy())}
    scored = pairs.dropna(subset=["value_a", "value_b"])
    units = units_of(scored, rivals + ["batch_a", "batch_b"] * (name == "seconds"))
    return found | _score_statistics(scored, units, sides[0].scores[name], confidence)


def _success_statistics(pairs: pd.DataFrame, units: Units, confidence: float) -> dict[str, np.ndarray]:
    """The columns that compare the success rates."""
    a, b = pairs["won_a"].to_numpy(), pairs["won_b"].to_numpy()
    worth = units.worth(a.astype(float) - b, confidence)
    only_a, only_b = units.mean(a & ~b), units.mean(b & ~a)
    low, high = intervals.paired_difference(worth * only_a, worth * only_b, worth, confidence)
    return {
        **units.sizes(),
        "success_a": units.mean(a),
        "success_b": units.mean(b),
        "only_a": units.total(a & ~b).astype(int),
        "only_b": units.total(b & ~a).astype(int),
        "difference": only_a - only_b,
        "difference_low": low,
        "difference_high": high,
        "p_value": intervals.mcnemar(*np.nan_to_num([worth * only_a, worth * only_b])),
    }


def _score_statistics(pairs: pd.DataFrame, units: Units, score: Score, confidence: float) -> dict[str, np.ndarray]:
    """The columns that compare the scores, from the pairs in which both sides have one."""
    differences = (pairs["value_a"] - pairs["value_b"]).to_numpy()
    mean, error = units.mean(differences), units.error_of_mean(differences)
    has_modes = units.total(pairs["has_modes"].to_numpy()) > 0
    low, high = np.where(has_modes, np.nan, intervals.student(units.size, mean, error, confidence))
    # The sign test is McNemar's, on the units in which each side has the higher score.
    sign_test = intervals.mcnemar(*units.signs(differences))
    p_value = np.where(has_modes, sign_test, intervals.student_p_value(units.size, mean, error))
    if score.scale == "log":
        with np.errstate(over="ignore"):
            mean, low, high = np.exp([mean, low, high])
    name = "mean_difference" if score.scale == "linear" else "ratio"
    return {name: mean, f"{name}_low": low, f"{name}_high": high, "score_p_value": p_value}
