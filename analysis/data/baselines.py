"""A baseline needs no network, so it is computed once and belongs beside every network whose signals have its size."""

from collections.abc import Sequence

import pandas as pd

from gcs_analysis.data.axes import free_axes, is_baseline, part_of


def copies_of_baselines(cells: pd.DataFrame, pool: Sequence[str] = ()) -> pd.DataFrame:
    """Each baseline's cell as it would be if run with each network; "original" is its label in the index of `cells`.

    Networks that differ only in the `pool` columns get one copy. A network that has that cell of its own gets none.
    """
    alone = is_baseline(cells)
    if alone.all() or not alone.any():
        return cells.iloc[:0].assign(original=0)
    axes = [axis for axis in free_axes(cells[~alone], pool) if part_of(axis) == "network"]
    described = [name for name in cells if part_of(name) == "network" and name != "n"]
    networks = cells[~alone].drop_duplicates([*axes, "n"])[[*described, "n"]]
    copies = cells[alone].drop(columns=described).reset_index(names="original").merge(networks, on="n")
    setting = [*axes, "solver", "measurement", "signal"]
    has_own = pd.MultiIndex.from_frame(copies[setting]).isin(pd.MultiIndex.from_frame(cells[~alone][setting]))
    return copies[~has_own].reset_index(drop=True)
