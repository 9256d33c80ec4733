"""Reading the result files of some outputs, so that each trial is there once."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from gcs_analysis.data.axes import section_of
from gcs_analysis.data.cells import DESCRIPTION, describe_cells, plan_of
from gcs_analysis.data.names import Aliases
from gcs_analysis.data.tuning import keep_tuning_or_reported
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.progress import say
from gcs_ray.storage.output import MANIFEST, DamagedFileError, Output
from gcs_ray.storage.schema import HISTORY, ROWS, TUNING, complete, repeated
from gcs_ray.storage.scores import SCORES, SSIM, STATS_PREFIX, Score

# These columns are read from every file, to find each row's cell and the versions of its metrics.
_ALWAYS_READ = {"trial_id", "trial", "status", "coherence", "metrics", *DESCRIPTION}
# These are dropped from a file in which they are all null, to save memory.
_OPTIONAL = set(ROWS.names) - _ALWAYS_READ
# The memory that working on the rows takes, as a multiple of their size in Arrow: as a frame, and as `Trials`.
_MEMORY_FACTOR, _LEAN_MEMORY_FACTOR = 3, 1.5


@dataclass(frozen=True)
class StoredRows:
    """The rows of some outputs, without the columns that describe their cells.

    Attributes:
        cells: A row for each cell.
        pieces: The rows, in several tables. Each has the columns "cell", a position in `cells`, and "current".
        scores: The scores by name, the spec's metrics included.
        notes: What a reader must know, such as what was tuned.
        aliases: Other spellings of the values in `cells`.
    """

    cells: pd.DataFrame
    pieces: list[pa.Table]
    scores: dict[str, Score]
    notes: list[str]
    aliases: Aliases


class _File(NamedTuple):
    """One result file of the output with this number. `cell_of_row` has each row's position in `cells`."""

    output: int
    cells: pa.Table
    cell_of_row: np.ndarray
    rows: pa.Table


def _tables(output: Output, columns: Callable[[str], bool]) -> Iterator[pa.Table]:
    """The output's result files, newest first. A damaged one is reported and skipped."""
    tried: set[str] = set()
    names = list(output.result_files())
    while names:
        tried.add(name := names.pop())
        try:
            yield output.read_table(name, columns)
        except FileNotFoundError:
            # A running sweep has merged it into a new file, which was written before this one was deleted.
            names = [other for other in output.result_files() if other not in tried]
        except DamagedFileError as error:
            say(f"Skipped: {error}")


def _with_metrics_apart(table: pa.Table, latest: dict[str, dict[str, str]], scores: dict[str, Score]) -> pa.Table:
    """Move the values of an earlier version of a metric into a column of their own, NAME@ID.

    `latest` has each metric's latest version. It and `scores` are extended by what the table holds.
    """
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


def _cells_in(table: pa.Table, output: int) -> tuple[pa.Table, np.ndarray]:
    """A row for each cell in a result file, and for each of the file's rows the position of its cell there."""
    halves = pc.split_pattern(table["trial_id"].combine_chunks(), "-", max_splits=1, reverse=True)
    ids = pc.list_element(halves, 0).dictionary_encode()
    places = ids.indices.to_numpy()
    first = np.unique(places, return_index=True)[1]
    described = complete(table, DESCRIPTION).take(first).cast(pa.schema(map(ROWS.field, DESCRIPTION)))
    coherence = pd.Series(complete(table, ["coherence"])["coherence"].to_numpy()).groupby(places).mean()
    extra = {"cell_id": ids.dictionary, "output": np.full(len(first), output), "coherence": coherence.to_numpy()}
    return pa.table(dict(zip(DESCRIPTION, described.columns, strict=True)) | extra), places


def _coherences(cells: pd.DataFrame, stored: pd.DataFrame) -> np.ndarray:
    """Each cell's coherence.

    A cell with no results, or only errors, has none recorded. It takes that of the same network and measurement.
    """
    # Rounding joins values that different machines computed for one network.
    known = pd.Series(stored.groupby("cell_id")["coherence"].mean().round(9).reindex(cells["cell_id"]).to_numpy(float))
    owners = [name for name in cells if section_of(name) in ("network", "measurement", "draws") or name == "variant"]
    owner = cells.groupby(owners, dropna=False, observed=True).ngroup()
    return known.fillna(known.groupby(owner).transform("first")).to_numpy()


def _drop_repeats(pieces: list[pa.Table], cell_count: int) -> None:
    """Keep only the first row of each trial. The list is changed in place, to save memory."""
    lengths = np.zeros(cell_count, np.int64)
    for piece in pieces:
        np.maximum.at(lengths, piece["cell"].to_numpy(), piece["trial"].to_numpy() + 1)
    offsets, seen = lengths.cumsum() - lengths, np.zeros(lengths.sum(), bool)
    for index, piece in enumerate(pieces):
        keys = offsets[piece["cell"].to_numpy()] + piece["trial"].to_numpy()
        fresh = ~seen[keys] & ~pd.Series(keys).duplicated().to_numpy()
        seen[keys] = True
        pieces[index] = piece if fresh.all() else piece.filter(fresh)


def _pending_rows(cells: pd.DataFrame, pieces: list[pa.Table]) -> pa.Table:
    """A row with the status "pending" for each planned cell that has no current trial yet."""
    started = np.zeros(len(cells), bool)
    for piece in pieces:
        started[piece["cell"].to_numpy()[piece["current"].to_numpy(zero_copy_only=False)]] = True
    unstarted = np.flatnonzero(~started & (cells["planned"].to_numpy() > 0)).astype(np.int32)
    columns = {"cell": unstarted, "trial": np.zeros_like(unstarted), "current": np.ones(len(unstarted), bool)}
    return pa.table(columns | {"status": repeated("pending", len(unstarted))})


def _read_files(
    outputs: list[Output], wanted: Callable[[str], bool], factor: float
) -> tuple[list[_File], dict[str, Score]]:
    """Every result file, with the `wanted` columns; and the scores by name."""
    latest: dict[str, dict[str, Any]] = {}
    for output in reversed(outputs):
        latest |= output.read_record(MANIFEST).get("metrics", {})
    scores = SCORES | {name: Score(one["scale"], one["better"]) for name, one in latest.items() if name != HISTORY}

    def is_kept(name: str) -> bool:
        is_only_for_cells = name in _ALWAYS_READ and name != "trial_id"
        return name == "status" or (not is_only_for_cells and wanted(name.partition("@")[0]))

    files, free_bytes = [], psutil.virtual_memory().available
    for number, output in enumerate(outputs):
        for table in _tables(output, lambda name: name in _ALWAYS_READ or wanted(name)):
            table = _with_metrics_apart(table, latest, scores)
            empty = {name for name in table.column_names if name in _OPTIONAL and table[name].null_count == len(table)}
            rows = table.select([name for name in table.column_names if is_kept(name) and name not in empty])
            rows = rows.append_column("trial", table["trial"].cast(pa.int32()))
            files.append(_File(number, *_cells_in(table, number), rows))
            if (free_bytes := free_bytes - int(factor * rows.nbytes)) < 0:
                raise InputError(
                    f"{output.where()} has more rows than fit in this machine's memory. "
                    "`gcs-ray plot` and `table` need the least, and `gcs_analysis.load` the most"
                )
    columns = dict.fromkeys(name for file in files for name in file.rows.column_names)
    scores |= {name: Score("linear") for name in columns if name.startswith(STATS_PREFIX)}
    if "ssim" in columns:
        scores.setdefault("ssim", SSIM)
    return files, scores


def _pieces(files: list[_File], cells: pd.DataFrame, plans: list[pd.DataFrame]) -> list[pa.Table]:
    """The files' rows, with "cell" and "current". `files` is emptied on the way, to save memory."""
    position, planned = pd.Index(cells["cell_id"].astype(str)), cells["planned"].to_numpy()
    results, errors = [], []
    while files:
        file = files.pop(0)
        cell = position.get_indexer(file.cells["cell_id"].to_pylist()).astype(np.int32)[file.cell_of_row]
        # Without a plan, nothing says that any row is out of date.
        current = (file.rows["trial"].to_numpy() < planned[cell]) | plans[file.output].empty
        rows = file.rows.append_column("cell", pa.array(cell)).append_column("current", pa.array(current))
        is_error = pc.is_in(rows["status"], pa.array(["error"]))
        if pc.any(is_error).as_py():
            errors.append(rows.filter(is_error))
            rows = rows.filter(pc.invert(is_error))
        results.append(rows)
    # Errors go last, so that each gives way to another attempt that has a result.
    return results + errors


def read_rows(
    outputs: list[Output], wanted: Callable[[str], bool], *, pending: bool, tuning: bool, lean: bool
) -> StoredRows:
    """Read each trial of the outputs once.

    Args:
        outputs: The sweeps to read.
        wanted: Says whether to keep a column. "trial" and "status" are always kept.
        pending: Add a row for each planned cell that has none.
        tuning: Keep the trials that served for tuning, in place of all others.
        lean: Whether they will be used as `Trials`, and not as a frame.

    Raises:
        InputError: If the rows would not fit in memory.
    """
    plans = [plan_of(output) for output in outputs]
    files, scores = _read_files(outputs, wanted, _LEAN_MEMORY_FACTOR if lean else _MEMORY_FACTOR)
    no_cells = _cells_in(complete(pa.table({})), 0)[0]  # It gives the columns, even if there is no file.
    stored = pa.concat_tables([no_cells, *(file.cells for file in files)]).to_pandas()
    cells, notes, aliases = describe_cells(outputs, plans, stored.drop(columns="coherence"))
    cells["coherence"] = _coherences(cells, stored)
    pieces = _pieces(files, cells, plans)
    _drop_repeats(pieces, len(cells))
    cells, tuning_notes = keep_tuning_or_reported(cells, pieces, tuning)
    pieces.append(_pending_rows(cells if pending else cells.assign(planned=0), pieces))
    return StoredRows(cells.drop(columns=TUNING.names), pieces, scores, notes + tuning_notes, aliases)
