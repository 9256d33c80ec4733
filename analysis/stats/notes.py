"""The sentences under a table or a figure that say which trials are behind it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gcs_analysis.data.trials import Trials
from gcs_analysis.stats.scoring import Criterion, floor_of, outcomes
from gcs_analysis.stats.units import Units

_UNUSABLE = {"diverged": "blew up", "poor_fit": "did not fit the measurements"}
_ON_ITEMS = {
    "one group": 'A mean of one group has no interval. If its items are independent, give groups = "item".',
    "one item": "A mean of one item has no interval.",
    "by index": "The interval of an item that was chosen by index holds for that item alone.",
}


def _tally(rows: pd.DataFrame, trials: Trials, scores: Sequence[str]) -> dict[object, int]:
    """How many of the rows are of each sort that a note names."""
    state, status = outcomes(rows, Criterion.of(trials.scores)), rows["status"]
    masks: dict[object, np.ndarray] = {"errors": state.error, "nans": state.nan}
    masks |= {name: status == name for name in _UNUSABLE}
    for name in scores:
        masks["lacking", name] = state.finished & ~np.isfinite(rows[name].to_numpy(dtype=float))
        masks["zero", name] = rows[name] == 0
    return {sort: int(mask.sum()) for sort, mask in masks.items()}


def caveats(
    trials: Trials, scores: Sequence[str] = ("rre",), pool: Sequence[str] = (), has_intervals: bool = True
) -> list[str]:
    """What a reader must know: which trials are missing, failed to give one of the `scores`, or were pooled."""
    counts, done, on_items = Counter[object](), np.zeros(len(trials.cells)), set[str]()
    for rows in trials.parts(*scores):
        counts.update(_tally(rows, trials, scores))
        done += np.bincount(rows["cell"], rows["status"] != "pending", len(done))
        if has_intervals and "item" in rows and rows["item"].notna().any():
            on_items |= _on_items(rows[outcomes(rows, Criterion.of(trials.scores)).finished], trials.cells)
    left = (trials.cells["planned"].to_numpy() - done).clip(min=0).astype(int)
    notes = list(trials.notes)
    if left.any():
        notes.append(f"Unfinished: {_trials(left.sum())} to go, in {(left > 0).sum():,} of {len(left):,} cells.")
    if counts["errors"] or counts["nans"]:
        notes.append(f"{_mishaps(counts['errors'], counts['nans'])}: counted as failures, and left out of means.")
    for status, words in _UNUSABLE.items():
        if counts[status]:
            notes.append(f"{_trials(counts[status])} {words} (status {status}); the means count them.")
    for name in dict.fromkeys(scores):
        if lacking := counts["lacking", name]:
            notes.append(f"Left out: {_trials(lacking)} without a finite {name}.")
        if trials.scores[name].scale == "log" and (zeros := counts["zero", name]):
            notes.append(f"Exactly zero in {_trials(zeros)}: {name} is taken as {floor_of(name):g}.")
    if "items" in on_items:
        counted = "groups" if "groups" in on_items else "items"
        notes.append(f"Items weigh equally, and intervals and tests count {counted}, not trials.")
    notes += [note for sort, note in _ON_ITEMS.items() if sort in on_items]
    if trials.cells["adaptive"].any():
        notes.append("Adaptive sweep: cells differ in their trials, and a single cell's interval is approximate.")
    if pool:
        notes.append(f"Pooled over {', '.join(pool)}.")
    return notes


def _on_items(rows: pd.DataFrame, cells: pd.DataFrame) -> set[str]:
    """The counts that a table of these rows would show, and the keys of `_ON_ITEMS` that apply to them."""
    units = Units(rows, cells, rows["cell"].to_numpy(), len(cells))
    applies = {
        "one group": (units.number == 1) & (units.items > 1),
        "one item": (units.items == 1) & (units.trials > 1),
        "by index": (units.items == 0) & (units.total(rows["item"].notna().to_numpy()) > 1),
    }
    return {*units.counts(), *(sort for sort, in_cell in applies.items() if in_cell.any())}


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
