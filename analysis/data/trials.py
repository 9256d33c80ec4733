"""Trials as a table of cells, and rows that refer to it.

A frame repeats each cell's description in every row. `Trials` holds it once, and choosing among them copies no rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import cell_of_each_row, cells_of, scores_of
from gcs_analysis.data.baselines import copies_of_baselines
from gcs_analysis.data.selection import select
from gcs_ray.core.errors import require_choice
from gcs_ray.core.scores import Score

# Every statistic needs these: how a trial ended, and which other trials it depends on.
BASIC_COLUMNS = ("trial", "status", "rre", "true_residual", "in_range", "item", "group")


@dataclass(frozen=True)
class Trials:
    """The trials of some cells.

    Attributes:
        cells: A row for each cell.
        scores: The scores by name.
        frame: Holds the trials' own columns, and perhaps other trials too.
        places: For each trial, the position of its row in `frame`.
        cell: For each trial, the position of its cell in `cells`.
        notes: What a reader must know, such as which rows were left out.
    """

    cells: pd.DataFrame
    scores: Mapping[str, Score]
    frame: pd.DataFrame
    places: np.ndarray
    cell: np.ndarray
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """The trials in a frame from `load`."""
        notes = frame.attrs.get("notes", ())
        return cls(cells_of(frame), scores_of(frame), frame, np.arange(len(frame)), cell_of_each_row(frame), notes)

    def rows(self, *columns: str) -> pd.DataFrame:
        """A row for each trial, with "cell", and those of the `columns` and BASIC_COLUMNS that exist."""
        names = [name for name in dict.fromkeys([*BASIC_COLUMNS, *columns]) if name in self.frame]
        is_all = np.array_equal(self.places, np.arange(len(self.frame)))
        taken = {name: self.frame[name].array[slice(None) if is_all else self.places] for name in names}
        return pd.DataFrame(taken | {"cell": self.cell}, copy=False)

    def in_cells(self, cells: pd.DataFrame) -> Self:
        """Only the trials in `cells`, which are some rows of `self.cells`."""
        cell = cells.index.get_indexer(self.cells.index)[self.cell]
        return replace(self, cells=cells, places=self.places[cell >= 0], cell=cell[cell >= 0])

    def where(self, conditions: Mapping[str, Any]) -> Self:
        """The trials that `select` would choose from a frame. Choosing among networks keeps the baselines."""
        of_rows = {name: value for name, value in conditions.items() if name not in self.cells}
        of_cells = {name: value for name, value in conditions.items() if name not in of_rows}
        trials = self.in_cells(select(self.cells, of_cells, baselines=True))
        if not of_rows:
            return trials
        for name in of_rows:
            require_choice("where", name, {*self.frame.columns, *self.cells.columns})
        kept = select(trials.rows(*of_rows), of_rows).index
        trials = replace(trials, places=trials.places[kept], cell=trials.cell[kept])
        return trials.in_cells(trials.cells.iloc[np.unique(trials.cell)])

    def beside_each_network(self, pool: Sequence[str] = ()) -> Self:
        """The same trials, with each baseline as if it had been run once for each network that is not pooled."""
        cells = self.cells.reset_index(drop=True)
        copies = copies_of_baselines(cells, pool)
        if copies.empty:
            return self
        cells = pd.concat([cells.drop(copies["original"]).reset_index(names="original"), copies], ignore_index=True)
        sources = pd.DataFrame({"original": cells.pop("original"), "cell": cells.index})
        rows = pd.DataFrame({"original": self.cell, "place": self.places}).merge(sources)
        return replace(self, cells=cells, places=rows["place"].to_numpy(), cell=rows["cell"].to_numpy())
