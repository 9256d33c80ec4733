"""Trials as a table of cells, and rows that are read a piece at a time.

A frame repeats each cell's description in every row. `Trials` holds it once, and statistics need only sums over the
pieces, so figures of many rows take little memory.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import cell_of_each_row, cells_of, scores_of
from gcs_analysis.data.baselines import copies_of_baselines
from gcs_analysis.data.selection import select
from gcs_ray.core.errors import require_choice
from gcs_ray.core.scores import Score

_ALWAYS = ("cell", "trial", "status", "rre")


@dataclass(frozen=True)
class Trials:
    """The trials of some cells.

    Attributes:
        cells: A row for each cell.
        scores: The scores by name.
        read: Yields the rows in pieces, with those of the given columns that exist. A row's "cell" is a label in the
            index of `cells`; or it is that of a cell which has been dropped, and then `pieces` skips the row.
        notes: What a reader must know, such as which rows were left out.
    """

    cells: pd.DataFrame
    scores: Mapping[str, Score]
    read: Callable[[list[str]], Iterator[pd.DataFrame]]
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """The trials in a frame from `load`."""
        cells, cell = cells_of(frame), cell_of_each_row(frame)

        def read(columns: list[str]) -> Iterator[pd.DataFrame]:
            yield frame[[name for name in columns if name in frame and name != "cell"]].assign(cell=cell)

        return cls(cells, scores_of(frame), read, frame.attrs.get("notes", ()))

    def pieces(self, *columns: str) -> Iterator[pd.DataFrame]:
        """The rows of its cells, with the `columns`, "trial", "status", "rre", and "cell" as a position in `cells`."""
        position = pd.Series(np.arange(len(self.cells)), self.cells.index)
        # The extra place at the end stands for all dropped cells with a higher label.
        places = position.reindex(range(self.cells.index.max() + 2), fill_value=-1).to_numpy()
        for piece in self.read(list(dict.fromkeys([*_ALWAYS, *columns]))):
            piece = piece.assign(cell=places[piece["cell"].to_numpy().clip(max=len(places) - 1)])
            yield piece if (kept := piece["cell"] >= 0).all() else piece[kept]

    def in_cells(self, cells: pd.DataFrame) -> Self:
        """Only the trials in `cells`, which are some rows of `self.cells`."""
        return replace(self, cells=cells)

    def where(self, conditions: Mapping[str, Any]) -> Self:
        """The trials that `select` would choose from a frame. Choosing among networks keeps the baselines."""
        of_rows = {name: value for name, value in conditions.items() if name not in self.cells}
        of_cells = {name: value for name, value in conditions.items() if name not in of_rows}
        trials = self.in_cells(select(self.cells, of_cells, baselines=True))
        if not of_rows:
            return trials

        def read(columns: list[str]) -> Iterator[pd.DataFrame]:
            rows = pd.concat(self.read([*columns, *of_rows.keys() - set(columns)]), ignore_index=True)
            for name in of_rows:
                require_choice("where", name, {*rows.columns, *self.cells.columns})
            yield select(rows, of_rows)

        present = next(read(["cell"]))["cell"].unique()
        return replace(trials, cells=trials.cells[trials.cells.index.isin(present)], read=read)

    def beside_each_network(self, pool: Sequence[str] = ()) -> Self:
        """The same trials, with each baseline as if it had been run once for each network that is not pooled."""
        cells, copies = self.cells, copies_of_baselines(self.cells, pool)
        if copies.empty:
            return self
        copies.index += cells.index.max() + 1
        labels = pd.DataFrame({"cell": copies.pop("original"), "copy": copies.index})
        is_copied = cells.index.isin(labels["cell"])

        def read(columns: list[str]) -> Iterator[pd.DataFrame]:
            for piece in self.read(columns):
                yield piece[piece["cell"] < copies.index[0]]
                yield piece.merge(labels).drop(columns="cell").rename(columns={"copy": "cell"})

        return replace(self, cells=pd.concat([cells[~is_copied], copies]), read=read)
