"""The two main tables: errors and success rates per cell, and where each curve reaches a success rate.

A table's `attrs["notes"]` holds the sentences that belong under it.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups, group, levels, with_context
from gcs_analysis.data.trials import Trials
from gcs_analysis.data.wording import listed
from gcs_analysis.stats.estimates import mean_columns, score_columns, success_columns
from gcs_analysis.stats.scoring import Criterion, caveats, require_fraction
from gcs_analysis.stats.study import study_of
from gcs_analysis.stats.transition import crossing
from gcs_ray.core.errors import InputError, require_choice


def summarise(
    frame: pd.DataFrame,
    *,
    score: str | None = None,
    threshold: float | None = None,
    on: str = "rre",
    pool: Sequence[str] = (),
    confidence: float = 0.95,
) -> pd.DataFrame:
    """For each cell: counts, the success rate, and the geometric mean and SD of `score`, with intervals.

    A score on a linear scale, such as psnr, gets an arithmetic mean and SD. A trial succeeds when its score `on` is
    better than `threshold`, by default rre < 1e-5. Axes named in `pool` are averaged over.

    `score` is rre by default. Where exact recovery is not to be had, the means of psnr and ssim then come first, and
    only CSV shows the other columns.
    """
    require_fraction("confidence", confidence)
    trials = Trials.of(frame)
    require_choice("score", score or "rre", trials.scores)
    groups, criterion = group(trials.cells, pool=pool), Criterion.of(trials.scores, threshold, on)
    study = study_of(trials, criterion)
    leading, score = study.quality * (score is None), score or "rre"
    successes = success_columns(trials, groups, criterion, confidence)
    means = score_columns(trials, groups, score, trials.scores[score].scale == "linear", criterion, confidence)
    quality = [mean_columns(trials, groups, name, criterion, confidence).add_prefix(name) for name in leading]
    table = pd.concat([with_context(groups), *quality, successes, means], axis=1)
    table.attrs["hidden"] = ["successes", "success"] * (not study.counts_success) + ["gmean", "gsd"] * bool(leading)
    table.attrs["notes"] = [
        f"Means are of {listed(leading)}." if leading else f"Means and SDs are of {score}.",
        *[f"Success is {criterion}."] * study.counts_success,
        f"Intervals are {100 * confidence:g}%.",
        *means.attrs["notes"],
        *caveats(trials, [*leading, score, on], pool),
    ]
    return table


def transitions(
    frame: pd.DataFrame,
    *,
    rates: Sequence[float] = (0.5, 0.9),
    along: str = "m",
    threshold: float | None = None,
    on: str = "rre",
    pool: Sequence[str] = (),
    confidence: float = 0.95,
) -> pd.DataFrame:
    """For each curve: the value of `along` at which success reaches each of `rates`, with an interval.

    Success must not fall as `along` grows. -inf means at or below the grid's start, inf beyond its end.
    """
    require_fraction("confidence", confidence)
    for rate in rates:
        require_fraction("rate", rate)
    trials = Trials.of(frame)
    groups, criterion = group(trials.cells, [along], pool), Criterion.of(trials.scores, threshold, on)
    if groups.keys[along].dtype.kind not in "iuf":
        raise InputError(f"along = {along!r} must be a column of numbers")
    counts = success_columns(trials, groups, criterion, confidence)
    counts = counts.assign(at=groups.keys[along], share=np.array(counts.attrs.pop("share")))
    keys, curve = levels(groups.keys, list(groups.keys.columns.drop(along)))
    keys = with_context(Groups(keys, groups.cells, curve[groups.of_cell]), ["coherence"])
    adaptive = groups.cells["adaptive"].groupby(curve[groups.of_cell]).any()
    rows = []
    for index, cells in counts.groupby(curve):
        cells = cells[cells["at"].notna()]
        wins, count = cells["share"] * cells["successes"], cells["share"] * cells["trials"]
        for rate in rates:
            found = crossing(cells["at"], wins, count, rate, confidence, adaptive[index])
            rows.append((cells["trials"].sum(), rate, found.estimate, found.low, found.high))
    numbers = pd.DataFrame(rows, columns=["trials", "rate", along, f"{along}_low", f"{along}_high"])
    table = pd.concat([keys.loc[keys.index.repeat(len(rates))].reset_index(drop=True), numbers], axis=1)
    table.attrs["notes"] = [
        f"The {along} at which the share of trials with {criterion} reaches each rate.",
        f"Intervals are {100 * confidence:g}%.",
        "-inf is at or below the start of the grid; inf is beyond its end.",
        *caveats(trials, [on], pool),
    ]
    return table
