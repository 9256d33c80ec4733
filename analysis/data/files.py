"""The rows of some outputs' result files, each trial once, a piece for each file."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from gcs_analysis.data.axes import part_of
from gcs_analysis.data.cells import DESCRIPTION, describe_cells, plan_of
from gcs_analysis.data.names import Aliases
from gcs_analysis.data.tuning import as_reported, tuning_notes
from gcs_ray.core.errors import InputError
from gcs_ray.core.output import MANIFEST, DamagedFileError, Output
from gcs_ray.core.progress import say
from gcs_ray.core.schema import HISTORY, ROWS, TUNING, complete, repeated
from gcs_ray.core.scores import SCORES, SSIM, STATS_PREFIX, Score

# Making a frame of the rows, and working on it, takes about this many times their size here.
_WORKING_FACTOR = 3


@dataclass(frozen=True)
class StoredRows:
    """Each piece has "cell", a position in `cells`, and "current". `scores` includes the metrics that they hold."""

    cells: pd.DataFrame
    pieces: list[pa.Table]
    scores: dict[str, Score]
    notes: list[str]
    aliases: Aliases


def _tables(output: Output, columns: Callable[[str], bool]) -> Iterator[pa.Table]:
    """Newest first."""
    tried: set[str] = set()
    names = list(output.result_files())
    while names:
        tried.add(name := names.pop())
        try:
            yield output.read_table(name, columns)
        except FileNotFoundError:
            # A running sweep merged it, and wrote the merged file first.
            names = [other for other in output.result_files() if other not in tried]
        except DamagedFileError as error:
            say(f"Skipped: {error}")


def _with_metrics_apart(table: pa.Table, latest: dict[str, dict[str, str]], scores: dict[str, Score]) -> pa.Table:
    """Values from an earlier version of a metric go into a column of their own, NAME@ID."""
    held = complete(table, ["metrics"])["metrics"].combine_chunks()
    for code, text in enumerate(held.dictionary.to_pylist()):
        for name, metric in json.loads(text).items():
            if name == HISTORY:
                continue
            shown = latest.setdefault(name, metric)
            scores[name] = Score(shown["scale"], shown["better"])  # type: ignore[arg-type]
            if metric["id"] != shown["id"] and name in table.column_names:
                apart, is_old = f"{name}@{metric['id'][:8]}", pc.equal(held.indices, code).fill_null(False)
                scores[apart] = Score(metric["scale"], metric["better"])
                columns = dict(zip(table.column_names, table.columns, strict=True))
                columns[apart] = pc.if_else(is_old, table[name], columns.get(apart))
                table = pa.table(columns | {name: pc.if_else(is_old, None, table[name])})
    return table


def _split(table: pa.Table, output: int) -> tuple[pa.Table, np.ndarray]:
    """A description of each of a file's cells, and each row's place among those."""
    halves = pc.split_pattern(table["trial_id"].combine_chunks(), "-", max_splits=1, reverse=True)
    ids = pc.list_element(halves, 0).dictionary_encode()
    places = ids.indices.to_numpy()
    first = np.unique(places, return_index=True)[1]
    described = complete(table, DESCRIPTION).take(first).cast(pa.schema(map(ROWS.field, DESCRIPTION)))
    coherence = pd.Series(complete(table, ["coherence"])["coherence"].to_numpy()).groupby(places).mean()
    extra = {"cell_id": ids.dictionary, "output": np.full(len(first), output), "coherence": coherence.to_numpy()}
    return pa.table(dict(zip(DESCRIPTION, described.columns, strict=True)) | extra), places


def _coherences(cells: pd.DataFrame, stored: pd.DataFrame) -> np.ndarray:
    """Errors and plans record no coherence, so they take that of the same network and measurement."""
    # Rounding joins values that different machines computed for one network.
    known = pd.Series(stored.groupby("cell_id")["coherence"].mean().round(9).reindex(cells["cell_id"]).to_numpy(float))
    owners = [name for name in cells if part_of(name) in ("network", "measurement", "draws") or name == "variant"]
    owner = cells.groupby(owners, dropna=False, observed=True).ngroup()
    return known.fillna(known.groupby(owner).transform("first")).to_numpy()


def _each_once(pieces: list[pa.Table], cell_count: int) -> None:
    """Keep each trial's first row, in place."""
    lengths = np.zeros(cell_count, np.int64)
    for piece in pieces:
        np.maximum.at(lengths, piece["cell"].to_numpy(), piece["trial"].to_numpy() + 1)
    offsets, seen = lengths.cumsum() - lengths, np.zeros(lengths.sum(), bool)
    for index, piece in enumerate(pieces):
        keys = offsets[piece["cell"].to_numpy()] + piece["trial"].to_numpy()
        fresh = ~seen[keys] & ~pd.Series(keys).duplicated().to_numpy()
        seen[keys] = True
        pieces[index] = piece if fresh.all() else piece.filter(fresh)


def _pending(cells: np.ndarray) -> pa.Table:
    """A row for each of these cells, which have no trial yet."""
    count = len(cells)
    columns = {"cell": cells.astype(np.int32), "trial": np.zeros(count, np.int32), "current": np.ones(count, bool)}
    return pa.table(columns | {"status": repeated("pending", count)})


def _of_one_purpose(cells: pd.DataFrame, tables: list[pa.Table], tuning: bool) -> tuple[pd.DataFrame, list[str]]:
    """Keep, in place, the rows that served for tuning or else all others. Returns the cells as those rows see them."""
    firsts, tuned = cells["tuning"].to_numpy(), 0
    for index, table in enumerate(tables if tuning or firsts.any() else ()):
        served = table["trial"].to_numpy() < firsts[table["cell"].to_numpy()]
        tables[index], tuned = table.filter(served == tuning), tuned + served.sum()
    if tuning:
        return cells.assign(planned=firsts), ["These are the trials on which options were tuned."]
    unfinished = [f"Unfinished: {firsts.sum() - tuned:,} trials for tuning to go."] * bool(tuned < firsts.sum())
    return as_reported(cells), tuning_notes(cells) + unfinished


def read_rows(
    outputs: list[Output],
    wanted: Callable[[str], bool],
    pending: bool,
    working_factor: float = _WORKING_FACTOR,
    tuning: bool = False,
) -> StoredRows:
    """The `wanted` columns, with "trial" and "status". With `pending`, a row for each planned cell that has none.

    The trials that served for tuning are left out; or with `tuning`, all others are.
    """
    always = {"trial_id", "trial", "status", "coherence", "metrics", *DESCRIPTION}
    plans, scores = [plan_of(output) for output in outputs], dict(SCORES)
    latest: dict[str, dict[str, Any]] = {}
    for output in reversed(outputs):
        latest |= output.read_record(MANIFEST).get("metrics", {})
    scores |= {name: Score(metric["scale"], metric["better"]) for name, metric in latest.items() if name != HISTORY}
    read, room = [], psutil.virtual_memory().available
    for number, output in enumerate(outputs):
        for table in _tables(output, lambda name: name in always or wanted(name)):
            table = _with_metrics_apart(table, latest, scores)
            described, places = _split(table, number)
            kept = [
                n
                for n in table.column_names
                if n == "status" or (n not in always - {"trial_id"} and wanted(n.partition("@")[0]))
            ]
            kept = [name for name in kept if name not in SCORES or table[name].null_count < len(table)]
            piece = table.select(kept).append_column("trial", table["trial"].cast(pa.int32()))
            read.append((number, described, places, piece))
            if (room := room - working_factor * piece.nbytes) < 0:
                raise InputError(
                    f"{output.where()} has more rows than fit in this machine's memory. "
                    "`gcs-ray plot` needs least; for the rest use a larger machine"
                )
    scores |= {
        name: Score("linear") for *_, piece in read for name in piece.column_names if name.startswith(STATS_PREFIX)
    }
    if any("ssim" in piece.column_names for *_, piece in read):
        scores.setdefault("ssim", SSIM)
    nothing = _split(complete(pa.table({})), 0)[0]
    stored = pa.concat_tables([nothing, *(described for _, described, _, _ in read)]).to_pandas()
    cells, notes, aliases = describe_cells(outputs, plans, stored.drop(columns="coherence"))
    cells["coherence"] = _coherences(cells, stored)
    position, planned, pieces = pd.Index(cells["cell_id"].astype(str)), cells["planned"].to_numpy(), []
    while read:
        number, described, places, piece = read.pop(0)
        cell = position.get_indexer(described["cell_id"].to_pylist()).astype(np.int32)[places]
        # Where only the results were kept, nothing says that any of them is out of date.
        current = (piece["trial"].to_numpy() < planned[cell]) | plans[number].empty
        piece = piece.append_column("cell", pa.array(cell)).append_column("current", pa.array(current))
        is_error = pc.is_in(piece["status"], pa.array(["error"]))
        pieces.append(
            (piece.filter(pc.invert(is_error)), piece.filter(is_error)) if pc.any(is_error).as_py() else (piece,)
        )
    # Errors go last, so that each gives way to another attempt that has a result.
    tables = [parts[0] for parts in pieces] + [parts[1] for parts in pieces if len(parts) > 1]
    del pieces
    _each_once(tables, len(cells))
    cells, of_tuning = _of_one_purpose(cells, tables, tuning)
    started = np.zeros(len(cells), bool)
    for table in tables:
        started[table["cell"].to_numpy()[table["current"].to_numpy(zero_copy_only=False)]] = True
    unstarted = np.flatnonzero(~started & (cells["planned"].to_numpy() > 0) & pending)
    return StoredRows(
        cells.drop(columns=TUNING.names), [*tables, _pending(unstarted)], scores, notes + of_tuning, aliases
    )
