"""Result files into one frame with a row per trial; or into `Trials`, for figures."""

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


def open_sweeps(*outs: Location | Sequence[Location]) -> list[Output]:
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
    """The trials of one or more sweeps, each once, with `config` expanded into columns.

    Added are `cell_id`, `planned` (the trials asked of the cell), `adaptive` and `current` (whether the latest spec
    asks for the row); and `variant`, if some cells differ in content though nothing else tells them apart.

    Args:
        outs: Folders or S3 URIs.
        pending: Add one row, with that status, for each planned cell that has no trial yet.
        latents: Add `z`.
        images: Add `shape`, `x_true` and `x_hat`.
        traces: Add `trace`.
        history: Add `history`.
        tuning: Load the trials on which options were tuned, in place of those that are reported.
    """
    optional = ["z"] * latents + list(PICTURES) * images + ["trace"] * traces + [HISTORY] * history
    unwanted = {"z", *PICTURES, "trace", HISTORY} - set(optional)
    stored = read_rows(open_sweeps(*outs), lambda name: name not in unwanted, pending, tuning=tuning)
    table = pa.concat_tables(stored.pieces, promote_options="default")
    stored.pieces.clear()
    others = sorted(stored.scores.keys() - SCORES.keys())
    table = complete(table, ["trial_id", "cell", *_OUTCOME, *others, *optional, "current"])
    order = np.lexsort((table["trial"].to_numpy(), table["cell"].to_numpy()))
    # Arrow's copy is given back as pandas' is made, which needs the last reference to it.
    rows = table.to_pandas(split_blocks=True, self_destruct=True)
    del table
    pa.default_memory_pool().release_unused()
    # Column by column, so that the whole is never held twice.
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
    return [f"Left out: {count:,} stored rows that the latest spec does not ask for; --all shows them."] * bool(count)


def load_shown(outs: Sequence[Location | Sequence[Location]], everything: bool, **options: bool) -> pd.DataFrame:
    """What a command shows: the current rows, unless `everything` is asked for. `options` are those of `load`."""
    frame = load(*outs, pending=True, **options)
    if everything or frame["current"].all():
        return frame
    shown = frame[frame["current"]]
    shown.attrs["notes"] = frame.attrs["notes"] + _left_out(len(frame) - len(shown))
    return shown


def load_trials(outputs: list[Output], columns: Collection[str], everything: bool, tuning: bool = False) -> Trials:
    """The same rows as `load_shown` has, with only these `columns` and a fraction of the memory."""
    stored = read_rows(outputs, columns.__contains__, pending=True, working_factor=1.3, tuning=tuning)
    pieces, total = stored.pieces, sum(map(len, stored.pieces))
    for index, piece in enumerate(() if everything else pieces):
        pieces[index] = piece.filter(piece["current"]) if pc.any(pc.invert(piece["current"])).as_py() else piece
    pa.default_memory_pool().release_unused()
    known = {"cell", "trial", "status", "current", *columns} & {
        "cell",
        "current",
        *_OUTCOME,
        *PICTURES,
        HISTORY,
        *stored.scores,
    }

    def read(names: list[str]) -> Iterator[pd.DataFrame]:
        for piece in pieces:
            if "x_hat" in names:  # Only the rows that kept pictures are of use then.
                piece = piece.filter(complete(piece, ["x_hat"])["x_hat"].is_valid())
            yield complete(piece, [name for name in names if name in known]).to_pandas()

    present = np.unique(np.concatenate([pc.unique(piece["cell"]).to_numpy() for piece in pieces]))
    cells = stored.cells.iloc[present]
    cells.attrs["aliases"] = stored.aliases
    return Trials(cells, stored.scores, read, stored.notes + _left_out(total - sum(map(len, pieces))))
