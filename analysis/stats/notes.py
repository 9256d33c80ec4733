"""The sentences under a table or a figure that say which trials are behind it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gcs_analysis.data.trials import Trials
from gcs_analysis.stats.scoring import Criterion, floor_of, outcomes
from gcs_analysis.stats.units import Units

_UNUSABLE = {"diverged": "blew up", "poor_fit": "did not fit the measurements"}


def caveats(
    trials: Trials, scores: Sequence[str] = ("rre",), pool: Sequence[str] = (), has_intervals: bool = True
) -> list[str]:
    """What a reader must know: which trials are missing, failed to give one of the `scores`, or were pooled."""
    rows = trials.rows(*scores)
    state = outcomes(rows, Criterion.of(trials.scores))
    done = np.bincount(rows["cell"], state.done, len(trials.cells))
    left = (trials.cells["planned"].to_numpy() - done).clip(min=0).astype(int)
    notes = list(trials.notes)
    if left.any():
        notes.append(f"Unfinished: {_trials(left.sum())} to go, in {(left > 0).sum():,} of {len(left):,} cells.")
    if (state.error | state.nan).any():
        notes.append(f"{_mishaps(state.error.sum(), state.nan.sum())}: counted as failures, and left out of means.")
    for status, words in _UNUSABLE.items():
        if count := (rows["status"] == status).sum():
            notes.append(f"{_trials(count)} {words} (status {status}); the means count them.")
    for name in dict.fromkeys(scores):
        if lacking := (state.finished & ~np.isfinite(rows[name].to_numpy(dtype=float))).sum():
            notes.append(f"Left out: {_trials(lacking)} without a finite {name}.")
        if trials.scores[name].scale == "log" and (zeros := (rows[name] == 0).sum()):
            notes.append(f"Exactly zero in {_trials(zeros)}: {name} is taken as {floor_of(name):g}.")
    if has_intervals:
        notes += _on_items(rows[state.finished], trials.cells)
    if trials.cells["adaptive"].any():
        notes.append("Adaptive sweep: cells differ in their trials, and a single cell's interval is approximate.")
    if pool:
        notes.append(f"Pooled over {', '.join(pool)}.")
    return notes


def _on_items(rows: pd.DataFrame, cells: pd.DataFrame) -> list[str]:
    """What the intervals count, where that is not trials."""
    if "item" not in rows or rows["item"].isna().all():
        return []
    units = Units(rows, cells, rows["cell"].to_numpy(), len(cells))
    counts, notes = units.counts(), []
    if "items" in counts:
        notes.append(f"Items weigh equally, and intervals and tests count {list(counts)[-1]}, not trials.")
    if ((units.number == 1) & (units.items > 1)).any():
        notes.append('A mean of one group has no interval. If its items are independent, give groups = "item".')
    if ((units.items == 1) & (units.trials > 1)).any():
        notes.append("A mean of one item has no interval.")
    if ((units.items == 0) & (units.total(rows["item"].notna().to_numpy()) > 1)).any():
        notes.append("The interval of an item that was chosen by index holds for that item alone.")
    return notes


def trial_counts(table: pd.DataFrame) -> str:
    """A table's counts, as in "18 to 20 trials", or "20 trials of 10 items in 2 groups"."""
    words = {"trials": "", "items": " of ", "groups": " in "}
    counts = {
        name: table[name] if name == "trials" else table[name][table[name] > 0] for name in words if name in table
    }
    return "".join(words[name] + _span(own.min(), own.max(), name) for name, own in counts.items())


def _span(least: int, most: int, plural: str) -> str:
    end = f"{most:,} {plural[:-1] if most == 1 else plural}"
    return end if least == most else f"{least:,} to {end}"


def _trials(count: int) -> str:
    return _span(count, count, "trials")


def _mishaps(errors: int, nans: int) -> str:
    if errors and nans:
        return f"{_trials(errors)} ended in an error and {nans:,} in NaN"
    return f"{_trials(errors)} ended in an error" if errors else f"{_trials(nans)} ended in NaN"
