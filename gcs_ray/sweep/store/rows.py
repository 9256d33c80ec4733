"""Turn a plan's cells and the workers' columns into tables of the stored format."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcs_ray.runtime.errors import UnfinishedError
from gcs_ray.storage.schema import CELLS, HISTORY, LABELS, TUNING, complete, repeated
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.repeating import ON_ANY_MACHINE, Companies, differ, numbers


class RowMaker:
    """Adds to a worker's results the columns that only the driver knows, such as ids, labels and options.

    `labels` has, for each section, the label of each entry's key. `run` names the run that makes the rows.
    """

    def __init__(self, plan: Plan, labels: Mapping[str, Mapping[str, str]], run: str) -> None:
        self._plan, self._run = plan, run
        self._labels = [[labels[entry.section][entry.key] for entry in curve.entries] for curve in plan.curves]
        described = [
            dict(zip(LABELS, names, strict=True))
            | {"k": curve.info.k, "n": curve.info.n, "noise": curve.measurement.noise_column}
            | {"config": curve.identity.config}
            for curve, names in zip(plan.curves, self._labels, strict=True)
        ]
        self._curves = pa.Table.from_pylist(described, pa.schema([CELLS.field(name) for name in described[0]]))
        self._cell_ids = pa.array(plan.cell_ids)
        self._ms = np.concatenate([curve.ms for curve in plan.curves])

    def message_prefix(self, batch: Batch) -> str:
        """How `describe` starts. It stays the same if the batch is split, since it names only the first trial."""
        return f"Trial {self._plan.cell_ids[self._plan.first_cells[batch.curve] + batch.cells[0]]}-{batch.trials[0]} ("

    def describe(self, batch: Batch) -> str:
        """A batch in words, for messages."""
        first = self._plan.first_cells[batch.curve] + batch.cells[0]
        more = f" and the {len(batch) - 1:,} after it" if len(batch) > 1 else ""
        where = f"{', '.join(self._labels[batch.curve])}, m = {self._ms[first]}"
        return f"{self.message_prefix(batch)}{where}){more}"

    def cells(self, trials: np.ndarray) -> pa.Table:
        """The table for plan.parquet, given the number of `trials` wanted in each cell."""
        curves = self._curves.take(np.repeat(np.arange(len(self._curves)), np.diff(self._plan.first_cells)))
        own = {"cell_id": self._cell_ids, "m": self._ms, "trials": trials}
        table = pa.table({name: own[name] if name in own else curves[name] for name in CELLS.names}, CELLS)
        if not self._plan.spec.tune:
            return table
        tuned = np.full(len(table), "", object)
        for group in self._plan.tuning_groups:
            tuned[group.tuning_cells] = tuned[group.reported_cells] = " ".join(group.columns)
        return pa.table([*table.columns, self._plan.tuning_trials, tuned], schema=pa.schema([*CELLS, *TUNING]))

    def new(self, batch: Batch, results: pa.RecordBatch) -> pa.Table:
        """The complete rows of a batch that has just been computed."""
        cells, trials = self._plan.first_cells[batch.curve] + batch.cells, pa.array(batch.trials, pa.int64())
        curve = complete(self._curves.slice(batch.curve, 1), self._curves.column_names)
        columns = dict(zip(curve.column_names, curve.take(np.zeros(len(batch), np.int32)).columns, strict=True))
        columns |= dict(zip(results.schema.names, results.columns, strict=True))
        columns["trial_id"] = pc.binary_join_element_wise(self._cell_ids.take(cells), trials.cast(pa.string()), "-")
        columns |= {"trial": trials, "m": self._ms[cells], "run": repeated(self._run, len(batch))}
        columns["device"] = repeated("gpu" if batch.on_gpu else "cpu", len(batch))
        if self._plan.metrics:
            columns["metrics"] = repeated(json.dumps(self._plan.metrics), len(batch))
        return complete(pa.table(columns))


class IncompleteRows:
    """Stored rows that lack their images or, with `needs_metrics`, a metric.

    `places` are their cells and trials in the plan. Given `companies`, each is solved in the batch that it was
    stored from. Without them it is solved alone, which is quicker, and mostly gives the same.

    Attributes:
        unrepeated: How many of them came out differently even in their old batch, and are left without images.
    """

    def __init__(
        self,
        plan: Plan,
        table: pa.Table,
        places: tuple[np.ndarray, np.ndarray],
        companies: Companies | None,
        needs_metrics: bool,
    ) -> None:
        self._plan, self._table, self._companies, self.unrepeated = plan, table, companies, 0
        self._metrics, (cells, trials) = plan.metrics if needs_metrics else {}, places
        self._keys, self._places = np.unique(cells << 32 | trials, return_index=True)

    def _positions(self, batch: Batch) -> np.ndarray:
        cells = self._plan.first_cells[batch.curve] + batch.cells.astype(np.int64)
        places: np.ndarray = self._places[np.searchsorted(self._keys, cells << 32 | batch.trials)]
        return places

    def as_before(self, batch: Batch) -> Batch:
        """The batch with its stored latents, if decoding them is enough; or else with the company that it had."""
        curve, rows = self._plan.curves[batch.curve], self._table.take(self._positions(batch))
        lacks_history = curve.keeps_history and rows[HISTORY].null_count
        # Where a network is fitted to items of other sizes, as to scans, its latents are not the whole result.
        if rows["z"].null_count or lacks_history or curve.sizes or not curve.solver.stays_in_range:
            return replace(batch, company=self._companies.of(batch.curve, rows) if self._companies else None)
        return replace(batch, latents=pc.list_flatten(rows["z"]).to_numpy().reshape(len(batch), -1))

    def completed(self, batch: Batch, results: pa.RecordBatch) -> pa.Table:
        """The batch's stored rows, with what they lack taken from the `results`.

        Nothing is taken from a trial that came out differently, since it would belong to another solution.
        """
        rows, metrics = self._table.take(self._positions(batch)), self._metrics
        is_other = differ(numbers(rows, ["rre"]), numbers(results, ["rre"]), ON_ANY_MACHINE)[:, 0]
        if metrics and is_other.any():
            raise UnfinishedError(
                f"{', '.join(metrics)} cannot be filled in, since trial {rows['trial_id'][is_other.argmax()]} does not "
                "repeat here. Run this on the machine that computed it; or, to compute its curve anew, give the solver "
                f"{self._plan.curves[batch.curve].solver.label!r} a `version` and run with --update"
            )
        is_last_try = self._companies is not None
        self.unrepeated += int(is_other.sum()) * is_last_try
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        columns |= {name: results[name] for name in metrics if name in results.schema.names}
        for name in (name for name in ("shape", "x_true", "x_hat") if name in results.schema.names):
            # A shape without images marks a trial that is not to be tried again.
            new = results[name].take(
                pa.array(np.arange(len(rows)), mask=is_other & (name != "shape" or not is_last_try))
            )
            columns[name] = pc.coalesce(rows[name], new.cast(rows[name].type))
        if metrics:
            before = rows["metrics"].combine_chunks()
            texts = [json.dumps(json.loads(text) | metrics) for text in [*before.dictionary.to_pylist(), "{}"]]
            columns["metrics"] = pa.array(texts).dictionary_encode().take(before.indices.fill_null(len(texts) - 1))
        return complete(pa.table(columns))
