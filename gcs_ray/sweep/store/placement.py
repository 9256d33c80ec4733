"""Which folder each trial belongs in, so that a plain reader of results/ finds only the trials that are reported."""

from collections.abc import Sequence

import numpy as np

from gcs_ray.storage.output import PLAN, RESULTS, ROW_FOLDERS, SUPERSEDED, TUNING_RESULTS, DamagedFileError, Output


class Placement:
    """What the output's plan asks for. Without a plan, every trial counts as reported.

    Attributes:
        cells: For each cell's id, in the plan's order: how many trials serve for tuning, and how many there are in all.
    """

    def __init__(self, output: Output) -> None:
        try:
            plan = output.read_table(PLAN, ("cell_id", "trials", "tuning").__contains__).to_pydict()
        except (FileNotFoundError, NotADirectoryError, DamagedFileError):
            plan = {"cell_id": [], "trials": []}
        counts = zip(plan.get("tuning", [0] * len(plan["trials"])), plan["trials"], strict=True)
        self.cells: dict[str, tuple[int, int]] = dict(zip(plan["cell_id"], counts, strict=True))

    def folders(self, cell_ids: Sequence[str], cells: np.ndarray, trials: np.ndarray) -> np.ndarray:
        """Each row's position in ROW_FOLDERS. `cells` has its cell's position in `cell_ids`."""
        folders = np.full(len(cells), ROW_FOLDERS.index(RESULTS))
        if self.cells and len(cells):
            tuning, wanted = np.array([self.cells.get(cell_id, (0, 0)) for cell_id in cell_ids])[cells].T
            folders[trials < tuning] = ROW_FOLDERS.index(TUNING_RESULTS)
            folders[trials >= wanted] = ROW_FOLDERS.index(SUPERSEDED)
        return folders
