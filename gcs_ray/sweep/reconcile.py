"""Compare a spec's plan with what an output holds: the labels and revisions to go on with, and what is missing."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcs_ray.data.pictures import is_picture
from gcs_ray.storage.identity import Identity
from gcs_ray.storage.output import Output
from gcs_ray.sweep.spec.overlap import require_unseen_signals
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.catalogue import Catalogue
from gcs_ray.sweep.store.demand import Allocate, demand, undecided
from gcs_ray.sweep.store.labels import refuse_changed_metrics, settle_labels
from gcs_ray.sweep.store.lineage import Label, Lineage, schemes_of
from gcs_ray.sweep.store.manifest import read_manifest
from gcs_ray.sweep.store.results import Store
from gcs_ray.sweep.store.versions import keep_finished_versions, refuse_newer_versions, what_changed


@dataclass(frozen=True)
class Reconciled:
    """A plan that has been fitted to an output.

    Attributes:
        plan: The plan, in which finished curves may have older revisions than the installed ones.
        is_computable: For each curve, whether it has the installed revisions, which are the only ones that can run.
        labels: For each section, the label to store for each entry's key.
        known_as: For the manifest: what `Lineage` and `Catalogue` have found out about stored identities.
        presumed: See `Lineage`.
        wanted: The number of trials for each cell.
        missing: A boolean grid (cell, trial) of the wanted trials that lack a result or a metric.
        changes: A message saying why stored trials are to be computed again; empty if none are.
    """

    plan: Plan
    is_computable: tuple[bool, ...]
    labels: dict[str, dict[str, str]]
    known_as: dict[str, Any]
    presumed: set[Label]
    wanted: np.ndarray
    missing: np.ndarray
    changes: str

    def missing_pictures(self, store: Store, wanted: np.ndarray) -> np.ndarray:
        """A boolean grid (cell, trial) of the `wanted` trials that are stored without images that they should keep."""
        plan = self.plan
        count = min(plan.trials, max(curve.first_picture + curve.pictures for curve in plan.curves))
        trials = np.arange(count)
        missing = store.has(plan.cell_ids, count) & ~store.has_pictures(plan.cell_ids, count)
        for index, curve in enumerate(plan.curves):
            can_draw = self.is_computable[index] and is_picture(curve.info.shape)
            missing[plan.cells(index)] &= curve.keeps_picture(trials) & can_draw
        return missing & (trials < wanted[:, None])


def reconcile(
    plan: Plan, store: Store, output: Output, update: bool, allocate: Allocate, outdated: Collection[Label] = ()
) -> Reconciled:
    """Fit a plan to a `store` that has been scanned. Writes nothing, and raises InputError if the two conflict.

    `outdated` are the labels whose stored trials were found not to repeat.
    """

    def demand_of(some: Plan) -> tuple[np.ndarray, np.ndarray]:
        return demand(some, store, store.has(some.cell_ids, some.trials, scored=True), allocate)

    def may_be_missing(some: Plan) -> np.ndarray:
        """What is missing, or will be for whichever candidate wins a tuning that is still undecided."""
        wanted, missing = demand_of(some)
        for group in undecided(some, wanted):
            missing[group.reported_cells] = True
        return missing

    manifest = read_manifest(output)
    stored = [(one.labels, Identity.from_config(one.config, one.noise)) for one in store.curves()]
    lineage = Lineage(plan, stored, store.metric_ids, manifest, outdated)
    plan, catalogue = lineage.plan, Catalogue(lineage, stored, manifest)
    store.metrics = plan.metrics
    labels = settle_labels(plan, catalogue, output.where(), update)
    refuse_newer_versions(plan, catalogue, output.where())
    installed = plan.curves
    if not update:
        refuse_changed_metrics(plan, store.metric_ids, output.where())
        plan = keep_finished_versions(plan, catalogue, may_be_missing)
    is_computable = tuple(kept.identity == new.identity for kept, new in zip(plan.curves, installed, strict=True))
    wanted, missing = demand_of(plan)
    require_unseen_signals(curve for at, curve in enumerate(plan.curves) if missing[plan.cells(at)].any())
    changes = what_changed(plan, catalogue, missing)
    schemes = {metric.label: schemes_of(metric) for metric in plan.spec.metrics}
    known_as = {"format_1_keys": catalogue.format_1_keys, "adopted": lineage.adopted, "metric_schemes": schemes}
    return Reconciled(plan, is_computable, labels, known_as, lineage.presumed, wanted, missing, changes)
