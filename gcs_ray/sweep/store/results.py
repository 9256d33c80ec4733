"""The result files: appending, merging, and keeping each trial in exactly one of them, in the right folder.

One rule makes this safe under any kill, and beside another writer: a file of results is deleted only when newer files
hold all its trials. At worst a kill leaves a trial stored twice, and `refresh` removes the repeat.
"""

import json
import math
import re
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcs_ray.storage.output import RESULTS, ROW_FOLDERS, DamagedFileError, Output
from gcs_ray.storage.schema import CELL_ID_LENGTH, LABELS, ROWS, complete, joined
from gcs_ray.sweep.store.placement import Placement

# This many small files of like size become one, so each row is rewritten a few times at most.
FAN_IN = 12
SMALL_BYTES, SMALL_ROWS = 8 * 2**20, 2**16
# The most that one merge takes, which bounds the driver's memory.
MERGE_BYTES, MERGE_ROWS = 48 * 2**20, 2**17 + SMALL_ROWS
# Errors have files of their own, which are dropped when their trials are tried again.
_PARTS, _ERRORS = "part-", "errors-"
# The cells and the trial numbers of some rows, as an index into a grid.
_Places = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _File:
    """What the store remembers of one file.

    Attributes:
        keys: For each row, `cell << 32 | trial`, where `cell` is the store's own number for the cell's id.
        metrics: Each distinct set of metrics' versions that its rows have.
        metrics_of_row: For each row, the position of its own set there.
        pictured: The keys of the few rows that need no more images.
    """

    size: int
    columns: frozenset[str]
    keys: np.ndarray
    metrics: list[dict[str, Any]]
    metrics_of_row: np.ndarray
    pictured: np.ndarray

    def has_metrics(self, wanted: Mapping[str, Mapping[str, str]]) -> np.ndarray:
        """Which rows have these versions of all these metrics."""
        has_all = [all(one.get(name, {}).get("id") == m["id"] for name, m in wanted.items()) for one in self.metrics]
        found: np.ndarray = np.array(has_all)[self.metrics_of_row]
        return found


class StoredCurve(NamedTuple):
    """The labels and options under which some results were stored."""

    labels: tuple[str, ...]
    config: str
    noise: float | None


def _integers(column: pa.Array) -> np.ndarray:
    """As an array. Unlike `to_numpy` this does not import pandas, which would make `status` twice as slow."""
    return np.from_dlpack(column)


def _written_at(name: str) -> int:
    """The time in nanoseconds that a file's name holds."""
    match = re.search("-([0-9a-f]{16})-", name)
    return int(match[1], 16) if match else 0


def _holds_errors(name: str) -> bool:
    return name.partition("/")[2].startswith(_ERRORS)


def _cells_of(table: pa.Table) -> tuple[list[str], np.ndarray]:
    """The ids of the cells in a table, and for each row the position of its own among them."""
    ids = pc.utf8_slice_codeunits(table["trial_id"], 0, CELL_ID_LENGTH).combine_chunks().dictionary_encode()
    return ids.dictionary.to_pylist(), _integers(ids.indices)


def _cells_and_trials(keys: np.ndarray, positions: np.ndarray) -> _Places:
    return positions[keys >> 32], keys & 0xFFFFFFFF


def _empty_table(columns: Collection[str]) -> pa.Table:
    return complete(pa.table({}), list(columns))


class Store:
    """An index of the trials in an output's result files, and all changes to those files.

    Attributes:
        metrics: The "id" of each metric that a row must have, by the name of its column.
        metric_ids: For each metric's name, the ids of its versions that stored rows hold.
    """

    def __init__(self, output: Output, metrics: Mapping[str, Mapping[str, str]] | None = None) -> None:
        self._output, self.metrics = output, metrics or {}
        self._files: dict[str, _File] = {}
        self._cell_numbers: dict[str, int] = {}
        self._curve_of_cell: dict[str, StoredCurve] = {}
        self._placement = Placement(output)
        self._latest_write = 0
        self.metric_ids: dict[str, set[str]] = defaultdict(set)

    @property
    def names(self) -> set[str]:
        """The names of the result files."""
        return set(self._files)

    def curves(self) -> list[StoredCurve]:
        """The labels and options of every stored curve, starting with those of the output's plan, in its order."""
        planned = filter(None, map(self._curve_of_cell.get, self._placement.cells))
        return list(dict.fromkeys([*planned, *sorted(set(self._curve_of_cell.values()), key=str)]))

    def _metrics_in(self, table: pa.Table) -> tuple[list[dict[str, Any]], np.ndarray]:
        """The `metrics` and `metrics_of_row` of a `_File`. Their versions are added to `metric_ids`."""
        column = complete(table, ["metrics"])["metrics"].combine_chunks()
        # Each distinct value of the column is parsed once. The last one stands for null.
        held = [json.loads(text) for text in column.dictionary.to_pylist()] + [{}]
        for name, metric in (item for one in held for item in one.items()):
            self.metric_ids[name].add(metric["id"])
        if len(held) == 1:
            return held, np.broadcast_to(0, len(table))
        return held, _integers(column.indices.fill_null(len(held) - 1)).astype(np.min_scalar_type(len(held)))

    def _index(self, name: str, size: int, table: pa.Table) -> None:
        """Remember which trials and curves a file holds."""
        cell_ids, index = _cells_of(table)
        if not _holds_errors(name) and not self._curve_of_cell.keys() >= set(cell_ids):
            for cell, row in zip(cell_ids, np.unique(index, return_index=True)[1].tolist(), strict=True):
                if cell not in self._curve_of_cell:
                    *labels, config, noise = (table[column][row].as_py() for column in (*LABELS, "config", "noise"))
                    self._curve_of_cell[cell] = StoredCurve(tuple(labels), sys.intern(config), noise)
        numbers = np.array(
            [self._cell_numbers.setdefault(cell, len(self._cell_numbers)) for cell in cell_ids], dtype=np.int64
        )
        keys = numbers[index] << 32 | _integers(table["trial"].combine_chunks())
        pictured = keys[_integers(pc.indices_nonzero(table["shape"].is_valid().combine_chunks()))]
        self._files[name] = _File(size, frozenset(table.column_names), keys, *self._metrics_in(table), pictured)
        self._latest_write = max(self._latest_write, _written_at(name))

    def scan(self) -> dict[str, str]:
        """Read the files that are new to us, changing nothing. Returns the damaged ones, with what is wrong."""
        while True:
            listed, damaged = self._output.result_files(), {}
            self._files = {name: file for name, file in self._files.items() if listed.get(name) == file.size}
            try:
                for name in listed.keys() - self._files.keys():
                    try:
                        # Every column is read, since damage anywhere would stop an analysis.
                        self._index(name, listed[name], self._output.read_table(name))
                    except DamagedFileError as error:
                        damaged[name] = str(error)
            except FileNotFoundError:
                continue  # Another run merged it.
            return damaged

    def refresh(self) -> None:
        """Scan, set damaged files aside, and leave each trial in one file."""
        while True:
            try:
                for name, problem in self.scan().items():
                    self._output.set_aside(name, f"{problem}\nIts trials count as not done.")
                return self.remove_repeats(self.names)
            except FileNotFoundError:
                continue  # Another run merged it.

    def follow_plan(self) -> None:
        """Read the output's plan again, and move each trial to the folder that this gives it.

        Trials leave results/ before any enter it, so that it never holds two versions, even after a kill.
        """
        self._placement, cell_ids = Placement(self._output), list(self._cell_numbers)
        for name in sorted(self._files, key=lambda name: not name.startswith(RESULTS)):
            keys = self._files[name].keys
            present, cells = np.unique(keys >> 32, return_inverse=True)
            folders = self._placement.folders([cell_ids[number] for number in present], cells, keys & 0xFFFFFFFF)
            if (folders != ROW_FOLDERS.index(name.partition("/")[0])).any():
                try:
                    self._replace([name], self._output.read_table(name))
                except (FileNotFoundError, DamagedFileError):
                    self.refresh()
                    return self.follow_plan()
        return None

    def remove_repeats(self, names: Collection[str]) -> None:
        """Keep each trial in only one of these files: the newest with a result for it. All writers choose alike."""
        names = sorted(names, key=lambda name: (not _holds_errors(name), _written_at(name), name), reverse=True)
        keys = np.concatenate([np.empty(0, np.int64), *(self._files[name].keys for name in names)])
        keys.sort()
        repeated = np.unique(keys[1:][keys[1:] == keys[:-1]])
        is_placed = np.zeros(len(repeated), bool)
        for name in names if len(repeated) else ():
            keys = self._files[name].keys
            places = np.searchsorted(repeated, keys).clip(max=len(repeated) - 1)
            is_repeated = repeated[places] == keys
            kept = np.unique(keys, return_index=True)[1]
            kept = kept[~(is_repeated & is_placed[places])[kept]]
            is_placed[places[is_repeated]] = True
            if len(kept) < len(keys):
                self._replace([name], self._output.read_table(name).take(kept) if len(kept) else None)

    def append(self, rows: pa.Table) -> None:
        """Write rows to a new file in each folder that they belong in, and those with errors to others.

        They get the columns of the previous file too, since some readers take a folder's columns from one file.
        """
        rows = joined([complete(rows), *(_empty_table(file.columns) for file in list(self._files.values())[-1:])])
        folders = self._placement.folders(*_cells_of(rows), _integers(rows["trial"].combine_chunks()))
        failed = _integers(pc.is_in(rows["status"], pa.array(["error"])).combine_chunks().cast(pa.int8()))
        for code in np.unique(codes := 2 * folders + failed)[::-1]:
            part = rows if (codes == code).all() else rows.filter(codes == code)
            prefix = f"{ROW_FOLDERS[code // 2]}/{_ERRORS if code % 2 else _PARTS}"
            # A file must be newer than those that it replaces, whatever the clock says.
            name = f"{prefix}{max(time.time_ns(), self._latest_write + 1):016x}-{uuid.uuid4().hex[:12]}.parquet"
            self._index(name, self._output.write_table(name, part), part)

    def _replace(self, names: Sequence[str], rows: pa.Table | None) -> None:
        """Write the `rows`, and only then delete the files that they replace."""
        if rows is not None:
            self.append(rows)
        for name in names:
            self._output.delete(name)
            del self._files[name]

    def _merge(self, names: Sequence[str]) -> None:
        """Merge as many of these files as fit in memory, from the first on."""
        sizes = np.cumsum([self._files[name].size for name in names])
        rows = np.cumsum([len(self._files[name].keys) for name in names])
        taken = names[: max(2, int(((sizes <= MERGE_BYTES) & (rows <= MERGE_ROWS)).sum()))]
        newest_first = sorted(taken, key=_written_at, reverse=True)
        keys = np.concatenate([self._files[name].keys for name in newest_first])
        table = joined([self._output.read_table(name) for name in newest_first])
        self._replace(taken, table.take(np.unique(keys, return_index=True)[1]))

    def compact(self, final: bool = False) -> None:
        """Merge small files of like size, once there are enough. A `final` merge treats all small files as alike."""
        tiers = defaultdict(list)
        for name, file in sorted(self._files.items()):
            if file.size < SMALL_BYTES and len(file.keys) < SMALL_ROWS:
                tier = 0 if final else int(math.log(max(len(file.keys), 1), FAN_IN))
                tiers[name.partition("-")[0], tier].append(name)
        for names in tiers.values():
            if len(names) >= FAN_IN:
                try:
                    self._merge(names)
                except (FileNotFoundError, DamagedFileError):
                    self.refresh()

    def even_out_columns(self) -> None:
        """Write again, with nulls, each file that lacks a column that another has."""
        columns = frozenset().union(*(file.columns for file in self._files.values()))
        for name in [name for name, file in self._files.items() if file.columns != columns]:
            try:
                self._replace([name], joined([self._output.read_table(name), _empty_table(columns)]))
            except (FileNotFoundError, DamagedFileError):
                return self.refresh()
        return None

    def delete_trials(self, trial_ids: Collection[str]) -> None:
        """Each file that holds any is replaced by one without them, so a kill loses no other row."""
        unwanted = pa.array(trial_ids).cast(pa.string())
        for name in list(self._files):
            table = self._output.read_table(name)
            if len(kept := table.filter(pc.invert(pc.is_in(table["trial_id"], unwanted)))) < len(table):
                self._replace([name], kept)

    def drop_errors(self) -> None:
        self._replace([name for name in self._files if _holds_errors(name)], None)

    def _positions(self, cell_ids: Sequence[str]) -> np.ndarray:
        """For each of the store's cell numbers, that cell's index in `cell_ids`, or -1."""
        positions = np.full(len(self._cell_numbers), -1)
        for index, cell_id in enumerate(cell_ids):
            if cell_id in self._cell_numbers:
                positions[self._cell_numbers[cell_id]] = index
        return positions

    def _located(
        self, cell_ids: Sequence[str], trials: int, errors: bool = False, scored: bool | None = None
    ) -> Iterator[tuple[str, np.ndarray, _Places]]:
        """For each file: its name, a mask of its rows that lie in the grid, and their (cell, trial) there."""
        positions = self._positions(cell_ids)
        for name, file in list(self._files.items()):
            if _holds_errors(name) == errors:
                cell, trial = _cells_and_trials(file.keys, positions)
                inside = (cell >= 0) & (trial < trials)
                if scored is not None:
                    inside &= file.has_metrics(self.metrics) == scored
                yield name, inside, (cell[inside], trial[inside])

    def has(self, cell_ids: Sequence[str], trials: int, errors: bool = False, scored: bool | None = None) -> np.ndarray:
        """A boolean grid (cell, trial) of the trials that have a result, or with `errors` those that have an error.

        If `scored` is true, only rows with every metric count. If it is false, only rows that lack one do.
        """
        found = np.zeros((len(cell_ids), trials), dtype=bool)
        for _, _, places in self._located(cell_ids, trials, errors, scored):
            found[places] = True
        return found

    def has_pictures(self, cell_ids: Sequence[str], trials: int) -> np.ndarray:
        """A boolean grid (cell, trial) of the trials whose images are stored."""
        found, positions = np.zeros((len(cell_ids), trials), dtype=bool), self._positions(cell_ids)
        for file in self._files.values():
            cell, trial = _cells_and_trials(file.pictured, positions)
            inside = (cell >= 0) & (trial < trials)
            found[cell[inside], trial[inside]] = True
        return found

    def rows_of(self, cell_ids: Sequence[str], chosen: np.ndarray) -> Iterator[tuple[str, pa.Table, _Places]]:
        """Each file that holds trials of the boolean grid `chosen`: its name, those rows and their (cell, trial)."""
        for name, inside, (cell, trial) in self._located(cell_ids, chosen.shape[1]):
            if (is_chosen := chosen[cell, trial]).any():
                rows = complete(self._output.read_table(name)).take(np.flatnonzero(inside)[is_chosen])
                yield name, rows, (cell[is_chosen], trial[is_chosen])

    def values(self, cell_ids: Sequence[str], trials: int, column: str) -> np.ndarray:
        """A column's value for each (cell, trial) of a grid; NaN where there is no row."""
        is_text = column in ROWS.names and ROWS.field(column).type == pa.string()
        found = np.full((len(cell_ids), trials), np.nan, object if is_text else float)
        for name, inside, places in self._located(cell_ids, trials):
            table = self._output.read_table(name, lambda other: other in (column, "trial"))
            values = complete(table, [column])[column].cast(pa.string() if is_text else pa.float64())
            found[places] = values.to_numpy()[inside]
        return found
