"""Items' names and groups are no part of a trial's id, so stored rows are brought up to date with the spec's."""

import numpy as np
import pyarrow as pa

from gcs_ray.signals.from_items import ItemsSignal
from gcs_ray.storage.schema import complete
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.results import Store

_COLUMNS = ("item_name", "group")


def regroup(plan: Plan, store: Store, is_growing: bool) -> None:
    """Write again each file in which a row of the plan has another `item_name` or `group` than its item has now.

    Rows from before items had names get theirs only if the output `is_growing`, so a finished one is left alone.
    """
    curves = {at: curve for at, curve in enumerate(plan.curves) if isinstance(curve.signal, ItemsSignal)}
    chosen = np.zeros((len(plan.cell_ids), plan.trials), bool)
    for index in curves:
        chosen[plan.cells(index)] = True
    for name, rows, (cells, _) in store.rows_of(plan.cell_ids, chosen):
        stored = np.array([rows[column].cast(pa.string()).to_numpy() for column in _COLUMNS], object).T
        numbers, current = rows["item"].fill_null(-1).to_numpy(), stored.copy()
        owners = np.searchsorted(plan.first_cells, cells, "right") - 1
        for index in np.unique(owners).tolist():
            signal, is_own = curves[index].signal, (owners == index) & (numbers >= 0)
            assert isinstance(signal, ItemsSignal)
            distinct, places = np.unique(numbers[is_own], return_inverse=True)
            listed = signal.listed(curves[index].info)
            items = (signal.item(listed, number) for number in distinct.tolist())
            current[is_own] = np.array([(item.name, item.group) for item in items], object).reshape(-1, 2)[places]
        differs = current != stored
        if differs[:, 1].any() or (differs[:, 0] & (is_growing | stored[:, 0].astype(bool))).any():
            for column, values in zip(_COLUMNS, current.T, strict=True):
                rows = rows.set_column(rows.column_names.index(column), column, pa.array(values, pa.string()))
            before = store.names
            store.append(complete(rows))
            store.remove_repeats({name} | (store.names - before))
