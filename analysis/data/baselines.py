"""A baseline needs no network, so it is computed once. It is shown beside each network with signals of its size."""

from collections.abc import Sequence

import pandas as pd

from gcs_analysis.data.axes import free_axes, is_baseline, section_of


def copies_of_baselines(cells: pd.DataFrame, pool: Sequence[str] = ()) -> pd.DataFrame:
    """A copy of each baseline's cell for each network, of_network as if it had been run with that network.

    The added column "original" has the label of the copied cell in the index of `cells`. Networks that differ only in
    the `pool` columns share one copy. A network gets no copy of a baseline that was also run with that network.
    """
    baseline = is_baseline(cells)
    if baseline.all() or not baseline.any():
        return cells.iloc[:0].assign(original=0)
    axes = [axis for axis in free_axes(cells[~baseline], pool) if section_of(axis) == "network"]
    of_network = [name for name in cells if section_of(name) == "network" and name != "n"]
    networks = cells[~baseline].drop_duplicates([*axes, "n"])[[*of_network, "n"]]
    copies = cells[baseline].drop(columns=of_network).reset_index(names="original").merge(networks, on="n")
    setting = [*axes, "solver", "measurement", "signal"]
    has_own = pd.MultiIndex.from_frame(copies[setting]).isin(pd.MultiIndex.from_frame(cells[~baseline][setting]))
    return copies[~has_own].reset_index(drop=True)
