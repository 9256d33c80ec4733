"""The sentences under a table or a figure that say which trials are behind it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gcs_analysis.data.trials import Trials
from gcs_analysis.stats.scoring import Criterion, floor_of, outcomes


def caveats(trials: Trials, scores: Sequence[str] = ("rre",), pool: Sequence[str] = ()) -> list[str]:
    """What a reader must know: which trials are missing, failed to give one of the `scores`, or were pooled."""
    criterion, scores = Criterion.of(trials.scores), list(dict.fromkeys(scores))
    done, errors, nans, lacking, zeros = np.zeros(len(trials.cells)), 0, 0, Counter[str](), Counter[str]()
    for rows in trials.pieces(*scores):
        state = outcomes(rows, criterion)
        done += np.bincount(rows["cell"], state.done, len(done))
        errors, nans = errors + state.error.sum(), nans + state.nan.sum()
        for name in scores:
            lacking[name] += (state.finished & ~np.isfinite(rows[name].to_numpy(dtype=float))).sum()
            zeros[name] += (rows[name] == 0).sum()
    left = (trials.cells["planned"].to_numpy() - done).clip(min=0).astype(int)
    notes = list(trials.notes)
    if left.any():
        notes.append(f"Unfinished: {_trials(left.sum())} to go, in {(left > 0).sum():,} of {len(left):,} cells.")
    if errors or nans:
        notes.append(f"{_mishaps(errors, nans)}: counted as failures, and left out of means.")
    for name in scores:
        if lacking[name]:
            notes.append(f"Left out: {_trials(lacking[name])} without a finite {name}.")
        if zeros[name] and trials.scores[name].scale == "log":
            notes.append(f"Exactly zero in {_trials(zeros[name])}: {name} is taken as {floor_of(name):g}.")
    if trials.cells["adaptive"].any():
        notes.append("Adaptive sweep: cells differ in their trials, and a single cell's interval is approximate.")
    if pool:
        notes.append(f"Pooled over {', '.join(pool)}.")
    return notes


def trial_counts(counts: Sequence[int]) -> str:
    """As in "20 trials", or "18 to 20 trials" where the counts differ."""
    least, most = min(counts), max(counts)
    return _trials(most) if least == most else f"{least:,} to {_trials(most)}"


def _trials(count: int) -> str:
    return "1 trial" if count == 1 else f"{count:,} trials"


def _mishaps(errors: int, nans: int) -> str:
    if errors and nans:
        return f"{_trials(errors)} ended in an error and {nans:,} in NaN"
    return f"{_trials(errors)} ended in an error" if errors else f"{_trials(nans)} ended in NaN"
