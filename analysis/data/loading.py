"""Loading outputs: as a frame with a row for each trial, or as `Trials`, which figures need less memory for."""

import os
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gcs_analysis.data.files import read_rows
from gcs_analysis.data.trials import Trials
from gcs_ray.core.errors import InputError
from gcs_ray.core.output import Output
from gcs_ray.core.schema import HISTORY, complete
from gcs_ray.core.scores import SCORES

Location = str | os.PathLike[str]

PICTURES = ("shape", "x_true", "x_hat")
_OUTCOME = ("trial", "item", "run", "device", "status", *SCORES, "error")
# The memory that working on a frame, or on Trials, takes, as a multiple of the size of the rows in Arrow.
_FRAME_MEMORY, _TRIALS_MEMORY = 3, 1.3
# Figures pass over the pieces of Trials many times. Each piece costs a fixed time, and memory while it is read.
_ROWS_IN_A_PIECE = 2**17


def open_sweeps(*outs: Location | Sequence[Location]) -> list[Output]:
    """The outputs at these places, which may be given singly or in lists. One that holds no sweep is refused."""
    places = [place for out in outs for place in ([out] if isinstance(out, str | os.PathLike) else out)]
    if not places:
        raise InputError("name at least one sweep's output: a folder or an s3:// URI")
    outputs = [Output(place) for place in places]
    for output in outputs:
        output.require_sweep()
    return outputs


def load(
    *outs: Location | Sequence[Location],
    pending: bool = False,
    latents: bool = False,
    images: bool = False,
    traces: bool = False,
    history: bool = False,
    tuning: bool = False,
) -> pd.DataFrame:
    """Read the results of one or more sweeps, finished or not, into a frame with a row for each trial.

    A trial that is stored in several files is read once, and a result replaces an error. A damaged file is named on
    standard error and skipped. Rows that the latest spec does not ask for are read too; `frame[frame.current]` are
    those that the commands show.

    Args:
        *outs: The sweeps' outputs, each a folder or an S3 URI.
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
        - `current`: Whether the latest spec asks for this row.
        - `variant`: 1, 2 and so on, only if some cells differ in content and no other column tells them apart.

    Raises:
        InputError: If a place holds no sweep, or its rows would not fit in memory.

    Examples:
        >>> import gcs_analysis
        >>> frame = gcs_analysis.load("runs/quickstart")
        >>> list(frame["network"].unique())
        ['low coherence', 'high coherence']
        >>> gcs_analysis.load("runs/quickstart", latents=True)["z"][0].shape
        (20,)
    """
    is_asked = {"z": latents, **dict.fromkeys(PICTURES, images), "trace": traces, HISTORY: history}
    optional = [name for name, asked in is_asked.items() if asked]
    stored = read_rows(
        open_sweeps(*outs),
        lambda name: is_asked.get(name, True),
        pending=pending,
        tuning=tuning,
        memory_factor=_FRAME_MEMORY,
    )
    table = pa.concat_tables(stored.pieces, promote_options="default")
    stored.pieces.clear()
    others = sorted(stored.scores.keys() - SCORES.keys())
    table = complete(table, ["trial_id", "cell", *_OUTCOME, *others, *optional, "current"])
    order = np.lexsort((table["trial"].to_numpy(), table["cell"].to_numpy()))
    # Arrow frees each column once pandas has its copy, provided that nothing else refers to the table.
    rows = table.to_pandas(split_blocks=True, self_destruct=True)
    del table
    pa.default_memory_pool().release_unused()
    # The rows are sorted column by column, so that the whole is never held twice.
    columns = {name: rows.pop(name).array.take(order) for name in list(rows)}
    cell, columns["trial"] = np.asarray(columns.pop("cell")), columns["trial"].astype(np.int64)
    described = {name: column.array.take(cell) for name, column in stored.cells.items()}
    frame = pd.DataFrame({"trial_id": columns.pop("trial_id"), **described, **columns}, copy=False)
    frame.attrs["scores"] = {name: tuple(stored.scores[name]) for name in others}
    frame.attrs |= {"notes": stored.notes, "aliases": stored.aliases}
    return frame


def load_all_purposes(out: Location) -> pd.DataFrame:
    """The trials that are reported, and those that served for tuning."""
    reported, tuning = load(out), load(out, tuning=True)
    frame = pd.concat([reported, tuning], ignore_index=True) if len(tuning) else reported
    frame.attrs = reported.attrs
    return frame


def _left_out(count: int) -> list[str]:
    if not count:
        return []
    return [f"Left out: {count:,} stored rows that the latest spec does not ask for; --all shows them."]


def load_shown(outs: Sequence[Location | Sequence[Location]], everything: bool, **options: bool) -> pd.DataFrame:
    """What a command shows: the current rows, unless `everything` is asked for. `options` are those of `load`."""
    frame = load(*outs, pending=True, **options)
    if everything or frame["current"].all():
        return frame
    shown = frame[frame["current"]]
    shown.attrs["notes"] = frame.attrs["notes"] + _left_out(len(frame) - len(shown))
    return shown


def load_trials(outputs: list[Output], columns: Collection[str], everything: bool, tuning: bool = False) -> Trials:
    """The same rows as `load_shown` has, with only these `columns`, in a fraction of the memory."""
    stored = read_rows(outputs, columns.__contains__, pending=True, tuning=tuning, memory_factor=_TRIALS_MEMORY)
    total = sum(map(len, stored.pieces))
    pieces = list(_larger_pieces(stored.pieces, everything))
    pa.default_memory_pool().release_unused()
    readable = {"cell", "trial", "status", "current"} | set(columns) & {*_OUTCOME, *PICTURES, HISTORY, *stored.scores}

    def read(names: list[str]) -> Iterator[pd.DataFrame]:
        # Whoever asks for images or histories has no use for the rows without them, which are often nearly all.
        sparse = next((name for name in ("x_hat", HISTORY) if name in names), None)
        for piece in pieces:
            if sparse:
                piece = piece.filter(complete(piece, [sparse])[sparse].is_valid())
            yield complete(piece, [name for name in names if name in readable]).to_pandas()

    present = np.unique(np.concatenate([pc.unique(piece["cell"]).to_numpy() for piece in pieces]))
    cells = stored.cells.iloc[present]
    cells.attrs["aliases"] = stored.aliases
    return Trials(cells, stored.scores, read, stored.notes + _left_out(total - sum(map(len, pieces))))


def _larger_pieces(pieces: list[pa.Table], everything: bool) -> Iterator[pa.Table]:
    """The current rows, or `everything`, with small pieces joined. `pieces` is emptied on the way, to save memory."""
    while pieces:
        taken = [pieces.pop(0)]
        while pieces and sum(map(len, taken)) + len(pieces[0]) <= _ROWS_IN_A_PIECE:
            taken.append(pieces.pop(0))
        piece = pa.concat_tables(taken, promote_options="default")
        yield piece.filter(piece["current"]) if not everything and not pc.all(piece["current"]).as_py() else piece
