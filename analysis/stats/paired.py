"""Two solvers, networks or samplers on the same instances.

Trials with equal seed, m and number share their random draws, so only the pairs that disagree carry
information, and a difference shows with far fewer trials than two separate intervals would need.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import (
    as_text,
    cells_of,
    group_cells,
    joint_codes,
    levels,
    require_axes,
    scores_of,
    section_of,
)
from gcs_analysis.data.pairing import beside_each_network, pairing
from gcs_analysis.data.selection import select
from gcs_analysis.data.trials import Trials
from gcs_analysis.stats import intervals
from gcs_analysis.stats.estimates import ONE_BATCH
from gcs_analysis.stats.modes import may_hide_a_mode
from gcs_analysis.stats.notes import caveats
from gcs_analysis.stats.scoring import Criterion, outcomes, require_fraction, require_judged, values_of
from gcs_analysis.stats.study import study_of
from gcs_analysis.stats.units import Units
from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.figure import Scalar
from gcs_ray.core.scores import Score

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
    cells, scores = cells_of(frame), scores_of(frame)
    criterion = Criterion.of(scores, threshold, on)
    study = study_of(Trials.of(frame), criterion)
    is_by_quality = not score and not study.counts_success
    score = score or (study.quality[0] if is_by_quality else on)
    require_choice("score", score, scores)
    require_axes(cells, "column", [column])
    require_axes(cells, "pool", pool)
    if section_of(column) in (None, "draws"):
        raise InputError(f"trials that differ in {column} share no random draws, so they cannot be paired")
    first, second = (select(frame, {column: [value]}) for value in (a, b))
    if first["cell_id"].isin(second["cell_id"].unique()).any():
        raise InputError(f"{column} = {as_text(a)} and {as_text(b)} are the same trials")
    counted = pd.concat([first, second])  # Each trial once, for the notes.
    counted.attrs = frame.attrs
    if section_of(column) == "solver":
        first, second = beside_each_network(first, second), beside_each_network(second, first)
    matched, unmatched, shown = pairing(first, second, column, pool)

    # Two data sets that are compared may differ in how many items and groups they have.
    of_b = ["item_b", "group_b"] if column in ("signal", "signal_data") else []

    def paired(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The pairs, and the table for one score."""
        sides = zip((first, second), unmatched, strict=True)
        left, right = (_side(side, matched + own, criterion, name, confidence) for side, own in sides)
        pairs = left.merge(right, on=[*matched, "trial"], suffixes=("_a", "_b"))
        if pairs.empty:
            raise InputError(f"{column} = {as_text(a)} and {as_text(b)} have no seed, m and trial in common")
        keys, row = levels(pairs, shown)
        sides_cells, pairs = cells_of(first), pairs.assign(row=row)
        of_success = _success_statistics(pairs, _units(pairs, sides_cells, len(keys), of_b), confidence)
        scored = pairs.dropna(subset=["value_a", "value_b"])
        units = _units(scored, sides_cells, len(keys), of_b + ["batch_a", "batch_b"] * (name == "seconds"))
        return pairs, keys.assign(**of_success, **_score_statistics(scored, units, scores[name], confidence))

    pairs, table = paired(score)
    hidden: list[str] = []
    notes = [f"a is {column} = {as_text(a)}; b is {as_text(b)}."]
    if study.counts_success:
        notes.append(f"Success is {criterion}; difference is a's success rate less b's.")
    else:
        hidden += _OF_SUCCESS
    if is_by_quality:  # The ratio of the errors is there too, for CSV.
        table = table.join(paired(on)[1].filter(regex="^ratio(_low|_high)?$"))
        hidden.append("ratio")
    if scores[score].scale == "linear":
        notes.append(f"mean_difference is a's {score} less b's, and score_p_value is from the paired t-test.")
    else:
        notes.append(f"ratio is a's {score} over b's, and score_p_value is from the paired t-test on logarithms.")
    notes.append(f"Intervals are {100 * confidence:g}%.")
    if (pairs["has_modes_a"] | pairs["has_modes_b"]).any():
        notes.append(_NO_INTERVAL.format(score=score))
    if score == "seconds" and table["score_p_value"].isna().any():
        notes.append(ONE_BATCH)
    table.attrs = {"hidden": hidden, "notes": notes + caveats(Trials.of(counted), [on, score], pool)}
    return table


def _side(frame: pd.DataFrame, axes: list[str], criterion: Criterion, name: str, confidence: float) -> pd.DataFrame:
    """What the statistics need of one side's trials. "value" is the score `name`, or its logarithm."""
    trials = Trials.of(frame)
    rows, groups = trials.rows(name, criterion.on, "batch", *axes), group_cells(trials.cells)
    state, values = outcomes(rows, criterion), values_of(rows, name, trials.scores[name])
    require_judged(criterion, state)
    return rows.assign(
        won=state.success,
        value=values if trials.scores[name].scale == "linear" else np.log(values),
        has_modes=may_hide_a_mode(rows, groups, criterion, confidence).mean[groups.of_cell[rows["cell"]]],
    )[state.judged]


def _units(pairs: pd.DataFrame, cells: pd.DataFrame, count: int, rivals: Sequence[str]) -> Units:
    """The pairs as the units of the table's `count` rows. `cells` are those of the first side."""
    cell = joint_codes(pairs["cell_a"].to_numpy(), pairs["cell_b"].to_numpy())
    rows = pairs.assign(cell=cell, rre=pairs["rre_a"] + pairs["rre_b"])
    for name in ("item", "group"):
        if f"{name}_a" in pairs:  # A trial that raised an exception has neither.
            rows[name] = pairs[f"{name}_a"].astype(object).fillna(pairs[f"{name}_b"].astype(object))
    described = cells.iloc[pairs["cell_a"].groupby(cell).first()]
    return Units(rows, described, pairs["row"].to_numpy(), count, rivals)


def _success_statistics(pairs: pd.DataFrame, units: Units, confidence: float) -> dict[str, np.ndarray]:
    """The columns that compare the success rates."""
    a, b = pairs["won_a"].to_numpy(), pairs["won_b"].to_numpy()
    counts, worth = units.counts(), units.worth(a.astype(float) - b, confidence)
    only_a, only_b = units.mean(a & ~b), units.mean(b & ~a)
    low, high = intervals.paired_difference(worth * only_a, worth * only_b, worth, confidence)
    return {
        "pairs": counts.pop("trials"),
        **counts,
        "success_a": units.mean(a),
        "success_b": units.mean(b),
        "only_a": units.total(a & ~b).astype(int),
        "only_b": units.total(b & ~a).astype(int),
        "difference": only_a - only_b,
        "difference_low": low,
        "difference_high": high,
        "p_value": intervals.mcnemar(worth * only_a, worth * only_b),
    }


def _score_statistics(pairs: pd.DataFrame, units: Units, score: Score, confidence: float) -> dict[str, np.ndarray]:
    """The columns that compare the scores, from the pairs in which both sides have one."""
    differences = (pairs["value_a"] - pairs["value_b"]).to_numpy()
    mean, error = units.mean(differences), units.error_of_mean(differences)
    has_modes = units.total((pairs["has_modes_a"] | pairs["has_modes_b"]).to_numpy()) > 0
    low, high = np.where(has_modes, np.nan, intervals.student(units.size, mean, error, confidence))
    # The sign test is McNemar's, on the units in which each side has the higher score.
    sign_test = intervals.mcnemar(*units.signs(differences))
    p_value = np.where(has_modes, sign_test, intervals.student_p_value(units.size, mean, error))
    if score.scale == "log":
        with np.errstate(over="ignore"):
            mean, low, high = np.exp([mean, low, high])
    name = "mean_difference" if score.scale == "linear" else "ratio"
    return {name: mean, f"{name}_low": low, f"{name}_high": high, "score_p_value": p_value}
