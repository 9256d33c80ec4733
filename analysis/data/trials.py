"""Trials as a table of cells, and rows that refer to it.

A frame repeats each cell's description in every row. `Trials` holds it once, and choosing among them copies no rows.
Statistics take the rows a part at a time, since working on a row takes several times the memory that holding it does.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import Groups, cell_of_each_row, cells_of, scores_of
from gcs_analysis.data.baselines import copies_of_baselines
from gcs_analysis.data.selection import select
from gcs_ray.runtime.errors import InputError, require_choice
from gcs_ray.storage.scores import Score

# A part has about this many rows, unless one group of cells has more.
ROWS_IN_A_PART = 2**20
# Every statistic needs these: how a trial ended, and which other trials it depends on.
BASIC_COLUMNS = ("trial", "status", "rre", "true_residual", "in_range", "item", "group")


@dataclass(frozen=True)
class Trials:
    """The trials of some cells.

    Attributes:
        cells: A row for each cell.
        scores: The scores by name.
        frame: Holds the trials' own columns, and perhaps other trials too. A cell's rows follow each other.
        first: For each cell, the position of its first row in `frame`.
        counts: For each cell, the number of its rows.
        notes: What a reader must know, such as which rows were left out.
    """

    cells: pd.DataFrame
    scores: Mapping[str, Score]
    frame: pd.DataFrame
    first: np.ndarray
    counts: np.ndarray
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, frame: "pd.DataFrame | Self") -> Self:
        """The trials in a frame from `load`. To save memory, the commands give the tables `Trials` in its place."""
        if isinstance(frame, cls):
            if frame.cells.empty:
                raise InputError("there are no trials to analyse")
            return frame
        assert isinstance(frame, pd.DataFrame)
        cells, cell = cells_of(frame), cell_of_each_row(frame)
        in_order = frame.take(cell.argsort(stable=True)) if (np.diff(cell) < 0).any() else frame
        counts = np.bincount(cell)
        return cls(cells, scores_of(frame), in_order, counts.cumsum() - counts, counts, frame.attrs.get("notes", ()))

    def rows(self, *columns: str, cells: np.ndarray | None = None) -> pd.DataFrame:
        """A row for each trial, with those of the `columns` and BASIC_COLUMNS that exist, and "cell".

        That is a position in `self.cells`. With some such positions as `cells`, only their trials have a row.
        """
        cells = np.arange(len(self.cells)) if cells is None else cells
        first, counts = self.first[cells], self.counts[cells]
        shifts, total = first - (counts.cumsum() - counts), counts.sum()
        is_one_run = len(cells) and (shifts == shifts[0]).all()
        places = slice(first[0], first[0] + total) if is_one_run else np.arange(total) + shifts.repeat(counts)
        names = [name for name in dict.fromkeys([*BASIC_COLUMNS, *columns]) if name in self.frame]
        taken = {name: self.frame[name].array[places] for name in names}
        return pd.DataFrame(taken | {"cell": cells.astype(np.int32).repeat(counts)}, copy=False)

    def parts(self, *columns: str, of_cell: np.ndarray | None = None) -> Iterator[pd.DataFrame]:
        """The `rows`, in one or more parts. Cells stay whole, and so do their groups, if `of_cell` numbers those."""
        of_cell = np.arange(len(self.cells)) if of_cell is None else of_cell
        sizes = np.bincount(of_cell, self.counts)
        part = ((sizes.cumsum() - sizes) // ROWS_IN_A_PART)[of_cell]
        for number in np.unique(np.append(part, 0)):
            yield self.rows(*columns, cells=np.flatnonzero(part == number))

    def by_group(
        self, groups: Groups, statistics: Callable[[pd.DataFrame], Mapping[str, Any]], *columns: str
    ) -> dict[str, np.ndarray]:
        """`statistics(self.rows(*columns))`, a part at a time.

        It gives arrays with an entry for each group, which depends on that group's rows alone.
        """
        found: dict[str, np.ndarray] = {}
        for rows in self.parts(*columns, of_cell=groups.of_cell):
            is_here = np.bincount(groups.of_cell[rows["cell"].unique()], minlength=len(groups.keys)) > 0
            found = {name: np.where(is_here, own, found.get(name, own)) for name, own in statistics(rows).items()}
        return found

    def as_cells(self, cells: pd.DataFrame, sources: np.ndarray) -> Self:
        """Other `cells`, each of which has the trials of the cell at its position in `sources`."""
        return replace(self, cells=cells, first=self.first[sources], counts=self.counts[sources])

    def in_cells(self, cells: pd.DataFrame) -> Self:
        """Only the trials in `cells`, which are some rows of `self.cells`."""
        return self.as_cells(cells, self.cells.index.get_indexer(cells.index))

    def where(self, conditions: Mapping[str, Any]) -> Self:
        """The trials that `select` would choose from a frame. Choosing among networks keeps the baselines."""
        of_rows = {name: value for name, value in conditions.items() if name not in self.cells}
        of_cells = {name: value for name, value in conditions.items() if name not in of_rows}
        trials = self.in_cells(select(self.cells, of_cells, baselines=True))
        if not of_rows:
            return trials
        for name in of_rows:
            require_choice("where", name, {*self.frame.columns, *self.cells.columns, *self.scores})
        kept = select(trials.rows(*self.frame.columns.difference(self.cells.columns)), of_rows)
        counts = np.bincount(kept["cell"], minlength=len(trials.cells))
        trials = replace(trials, frame=kept.drop(columns="cell"), first=counts.cumsum() - counts, counts=counts)
        return trials.in_cells(trials.cells[counts > 0])

    def beside_each_network(self, pool: Sequence[str] = ()) -> Self:
        """The same trials, with each baseline as if it had been run once for each network that is not pooled."""
        cells = self.cells.reset_index(drop=True)
        copies = copies_of_baselines(cells, pool)
        if copies.empty:
            return self
        cells = pd.concat([cells.drop(copies["original"]).reset_index(names="original"), copies], ignore_index=True)
        return self.as_cells(cells, cells.pop("original").to_numpy())
