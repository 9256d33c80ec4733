"""Loading outputs: as a frame with a row for each trial, or as `Trials` with only the columns that a command needs."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gcs_analysis.data import migration
from gcs_analysis.data.files import read_rows
from gcs_analysis.data.trials import BASIC_COLUMNS, Trials
from gcs_ray.runtime.errors import InputError
from gcs_ray.storage.output import Output
from gcs_ray.storage.schema import HISTORY, REPEATED_TEXT, complete
from gcs_ray.storage.scores import SCORES

Location = str | os.PathLike[str]

PICTURES = ("shape", "x_true", "x_hat")
_OUTCOME = (
    "trial",
    "item",
    "item_name",
    "group",
    "in_range",
    "run",
    "device",
    "machine",
    "batch",
    "status",
    *SCORES,
    "error",
)


def open_sweeps(*outs: Location | Sequence[Location]) -> list[Output]:
    """The outputs at these places, which may be given singly or in lists. One that holds no sweep is refused."""
    places = [place for out in outs for place in ([out] if isinstance(out, str | os.PathLike) else out)]
    if not places:
        raise InputError("name at least one sweep's output: a folder or an s3:// URI")
    outputs = [Output(place) for place in places]
    for output in outputs:
        output.require_sweep()
    return outputs


def _read(
    outputs: list[Output], wanted: Callable[[str], bool], everything: bool, pending: bool, tuning: bool, lean: bool
) -> Trials:
    """The trials in order of cell and number, with the `wanted` columns. If `lean`, an empty one takes no memory."""
    sources = {source for name, own in migration.SOURCES.items() if wanted(name) for source in own}
    stored = read_rows(outputs, lambda name: name in sources or wanted(name), pending=pending, tuning=tuning, lean=lean)
    table, notes = pa.concat_tables(stored.pieces, promote_options="default"), stored.notes
    stored.pieces.clear()
    columns, kept = dict(zip(table.column_names, table.columns, strict=True)), None
    if not everything and (left_out := len(table) - (pc.sum(table["current"]).as_py() or 0)):
        kept = table["current"]
        notes = [*notes, f"Left out: {left_out:,} stored rows that the latest spec does not ask for; --all shows them."]
    nothing = pa.table({"nothing": pa.nulls(len(table))})
    del table

    def take_out(name: str) -> Any:
        """Columns are moved one by one, so that the whole is never held twice."""
        pa.default_memory_pool().release_unused()
        column = complete(pa.table({name: columns.pop(name)}) if name in columns else nothing, [name])[name]
        return (column if kept is None else column.filter(kept)).to_pandas().array

    cell, trial = np.asarray(take_out("cell")), np.asarray(take_out("trial"))
    order, counts = np.lexsort((trial, cell)), np.bincount(cell, minlength=len(stored.cells))
    trial = trial[order]
    del cell
    names = ["trial_id", *_OUTCOME, *sorted(stored.scores.keys() - SCORES.keys()), "z", *PICTURES, "trace", HISTORY]
    arrays = {}
    for name in [*(name for name in names if name in sources or wanted(name)), "current"]:
        if name == "trial":
            arrays[name] = trial
        elif lean and name not in columns and name not in REPEATED_TEXT:
            arrays[name] = np.broadcast_to(np.nan, len(order))
        else:
            arrays[name] = take_out(name).take(order)
    del order
    pa.default_memory_pool().release_unused()
    rows = pd.DataFrame(arrays | {"cell": np.arange(len(counts), dtype=np.int32).repeat(counts)}, copy=False)
    migration.fill_in(rows, stored.cells)
    del rows["cell"]
    cells, counts = stored.cells[counts > 0].reset_index(drop=True), counts[counts > 0]
    cells = cells.assign(
        **{name: cells[name].cat.remove_unused_categories() for name in cells.select_dtypes("category")}
    )
    cells.attrs["aliases"] = stored.aliases
    return Trials(cells, stored.scores, rows, counts.cumsum() - counts, counts, notes)


def load(
    *outs: Location | Sequence[Location],
    all: bool = False,
    pending: bool = False,
    latents: bool = False,
    images: bool = False,
    traces: bool = False,
    history: bool = False,
    tuning: bool = False,
) -> pd.DataFrame:
    """Read the results of one or more sweeps, finished or not, into a frame with a row for each trial.

    A trial that is stored in several files is read once, and a result replaces an error. A damaged file is named on
    standard error and skipped.

    Args:
        *outs: The sweeps' outputs, each a folder or an S3 URI.
        all: Also read the rows that the latest spec does not ask for, such as those of replaced versions.
        pending: Add one row, with the status "pending", for each planned cell that has no trial yet.
        latents: Add the column `z`, the recovered latent, with shape (k,).
        images: Add `shape`, and the flattened images `x_true` and `x_hat`, for the trials that kept theirs.
        traces: Add `trace`, the values that the solver recorded as it went.
        history: Add `history`, the scores of the solver's iterates.
        tuning: Read the trials on which options were tuned, in place of those that are reported.

    Returns:
        A frame in order of cell and trial. It has the stored columns, except `config` and `metrics`, and these.

        - `cell_id`: The id of the trial's cell.
        - `seed`, and a column for each option, such as `solver_restarts`: What `config` holds. An entry of `args`
          is a column too, such as `solver_lr`.
        - `tuned_NAME`: The value that tuning chose for the option NAME.
        - `planned`: The number of trials that the spec asks of the cell.
        - `adaptive`: Whether an adaptive sweep chose that number.
        - `current`: Whether the latest spec asks for this row. It is always true without `all`.
        - `variant`: 1, 2 and so on, only if some cells differ in content and no other column tells them apart.

    Raises:
        InputError: If a place holds no sweep, or its rows would not fit in memory.

    Examples:
        >>> import gcs_analysis
        >>> frame = gcs_analysis.load("runs/digits")
        >>> list(frame["network"].unique())
        ['low coherence', 'high coherence']
        >>> gcs_analysis.load("runs/digits", latents=True)["z"][0].shape
        (20,)
    """
    is_asked = {"z": latents, **dict.fromkeys(PICTURES, images), "trace": traces, HISTORY: history}
    trials = _read(open_sweeps(*outs), lambda name: is_asked.get(name, True), all, pending, tuning, lean=False)
    columns = dict(trials.frame.items()) | {"trial": trials.frame["trial"].astype(np.int64)}
    described = {name: column.array.repeat(trials.counts) for name, column in trials.cells.items()}
    frame = pd.DataFrame({"trial_id": columns.pop("trial_id"), **described, **columns}, copy=False)
    frame.attrs["scores"] = {name: tuple(score) for name, score in trials.scores.items() if name not in SCORES}
    frame.attrs |= {"notes": trials.notes, "aliases": trials.cells.attrs["aliases"]}
    return frame


def load_all_purposes(out: Location) -> pd.DataFrame:
    """Every stored trial, those that served for tuning included."""
    reported, tuning = load(out, all=True), load(out, all=True, tuning=True)
    frame = pd.concat([reported, tuning], ignore_index=True) if len(tuning) else reported
    frame.attrs = reported.attrs
    return frame


def load_trials(outputs: list[Output], columns: Collection[str], everything: bool, tuning: bool = False) -> Trials:
    """The trials that `load` gives with `pending`, with only the basic columns and these, in less time and memory."""
    return _read(outputs, {*BASIC_COLUMNS, *columns}.__contains__, everything, pending=True, tuning=tuning, lean=True)
