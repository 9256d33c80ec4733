"""`gcs-ray prune`: delete rows that are no longer wanted."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from gcs_ray.core.output import Output
from gcs_ray.sweep.store.results import Store


def delete_trials(output: Output, trial_ids: Collection[str]) -> None:
    """Each file is replaced by one without them, so a kill loses no other row."""
    unwanted = pa.array(trial_ids).cast(pa.string())
    store = Store(output)
    store.refresh()
    store.delete_rows(lambda table: pc.is_in(table["trial_id"], unwanted))
