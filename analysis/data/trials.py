"""Trials as a table of cells, and rows that are read a piece at a time.

What describes a cell is held once, and figures need only sums over rows, so they take little memory beside a frame.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gcs_analysis.data.axes import cell_of_each_row, cells_of, scores_of, select
from gcs_analysis.data.baselines import copies_of_baselines
from gcs_ray.core.scores import Score

_ALWAYS = ("cell", "trial", "status", "rre")


@dataclass(frozen=True)
class Trials:
    """`cells` has a row for each cell, and `notes` say what was left out.

    `read` yields the rows in pieces, with those of the given columns that exist. Their "cell" is a label in the index
    of `cells`, or of a cell that has since been dropped.
    """

    cells: pd.DataFrame
    scores: Mapping[str, Score]
    read: Callable[[list[str]], Iterator[pd.DataFrame]]
    notes: Sequence[str] = field(default=())

    @classmethod
    def of(cls, frame: "pd.DataFrame | Trials") -> "Trials":
        if isinstance(frame, Trials):
            return frame
        cells, cell = cells_of(frame), cell_of_each_row(frame)

        def read(columns: list[str]) -> Iterator[pd.DataFrame]:
            yield frame[[name for name in columns if name in frame and name != "cell"]].assign(cell=cell)

        return cls(cells, scores_of(frame), read, frame.attrs.get("notes", ()))

    def pieces(self, *columns: str) -> Iterator[pd.DataFrame]:
        """With "cell" as a position in `cells`; and "trial", "status" and "rre" beside the `columns`."""
        position = pd.Series(np.arange(len(self.cells)), self.cells.index)
        places = position.reindex(range(self.cells.index.max() + 2), fill_value=-1).to_numpy()
        for piece in self.read(list(dict.fromkeys([*_ALWAYS, *columns]))):
            piece = piece.assign(cell=places[piece["cell"].to_numpy().clip(max=len(places) - 1)])
            yield piece if (kept := piece["cell"] >= 0).all() else piece[kept]

    def in_cells(self, cells: pd.DataFrame) -> Self:
        """`cells` are some rows of its own."""
        return replace(self, cells=cells)

    def where(self, conditions: Mapping[str, Any]) -> Self:
        """As `select` chooses the rows of a frame, with the baselines."""
        of_rows = {name: value for name, value in conditions.items() if name not in self.cells}
        of_cells = {name: value for name, value in conditions.items() if name not in of_rows}
        trials = self.in_cells(select(self.cells, of_cells, baselines=True))
        if not of_rows:
            return trials

        def read(columns: list[str]) -> Iterator[pd.DataFrame]:
            rows = pd.concat(self.read([*columns, *of_rows.keys() - set(columns)]), ignore_index=True)
            yield select(rows, of_rows, other_columns=list(self.cells))

        present = next(read(["cell"]))["cell"].unique()
        return replace(trials, cells=trials.cells[trials.cells.index.isin(present)], read=read)

    def beside_each_network(self, pool: Sequence[str] = ()) -> Self:
        """With each baseline as if it had been run once for each network. Networks that are pooled get one copy."""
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
