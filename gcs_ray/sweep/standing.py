"""Where a spec stands against an output: what is stored, under which labels and versions, and what is missing."""

from dataclasses import dataclass

import numpy as np

from gcs_ray.core.output import Output
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.demand import Allocate, demand, undecided
from gcs_ray.sweep.store.history import History
from gcs_ray.sweep.store.labels import refuse_changed_metrics, settle_labels
from gcs_ray.sweep.store.record import read_manifest
from gcs_ray.sweep.store.results import Store
from gcs_ray.sweep.store.versions import keep_finished_versions, refuse_newer_versions, what_changed


@dataclass(frozen=True)
class Standing:
    """`plan` has the revisions that the sweep goes on with.

    Attributes:
        wanted: The number of trials for each cell.
        missing: Which (cell, trial) of those lack a result, or a metric.
        changes: Why stored trials are to be computed again; empty if none is.
    """

    plan: Plan
    labels: dict[str, dict[str, str]]
    format_1_keys: dict[str, str]
    wanted: np.ndarray
    missing: np.ndarray
    changes: str


def standing_of(plan: Plan, store: Store, output: Output, update: bool, allocate: Allocate) -> Standing:
    """For a `store` that has been scanned. It writes nothing, and refuses a spec that does not fit the output."""

    def demand_of(some: Plan) -> tuple[np.ndarray, np.ndarray]:
        return demand(some, store, store.held(some.cell_ids, some.spec.settings.trials, scored=True), allocate)

    def may_be_missing(some: Plan) -> np.ndarray:
        wanted, missing = demand_of(some)
        for contest in undecided(some, wanted):
            missing[contest.reported] = True
        return missing

    history = History(plan, store.curves, read_manifest(output).get("format_1_keys", {}))
    labels = settle_labels(plan, history, output.where(), update)
    refuse_newer_versions(plan, history, output.where())
    if not update:
        refuse_changed_metrics(plan, store.metric_ids, output.where())
        plan = keep_finished_versions(plan, history, may_be_missing)
    wanted, missing = demand_of(plan)
    return Standing(plan, labels, history.format_1_keys, wanted, missing, what_changed(plan, history, missing))
