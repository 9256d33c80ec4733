"""Feed a pool with batches and store what comes back. The driver alone writes."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcs_ray.runtime.errors import UnfinishedError
from gcs_ray.runtime.progress import Progress, duration, say
from gcs_ray.storage.schema import error_rows, joined
from gcs_ray.sweep.execute.pool import Outcome, Pool, WorkerLoss
from gcs_ray.sweep.execute.projections import Projections
from gcs_ray.sweep.execute.schedule import Schedule
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.record import RunRecord
from gcs_ray.sweep.store.repeating import Companies
from gcs_ray.sweep.store.results import Store
from gcs_ray.sweep.store.rows import IncompleteRows, RowMaker

SECONDS_BETWEEN_WRITES = 1.5
# If this many trials fail before any succeeds, PROBES more are tried from all over the grid. If those fail too, the
# sweep stops.
ERRORS_BEFORE_PROBING, PROBES = 8, 16
# The error that is stored for a trial that has cost too many workers.
_GIVING_UP = {
    WorkerLoss.DIED: "The worker died each time it ran this trial.",
    WorkerLoss.STUCK: (
        "The worker was stuck each time it ran this trial. If it only needs longer, give the spec a `timeout`."
    ),
}


class Driver:
    """Runs one start of a sweep. `has_results` says whether any trial of the plan has ever succeeded.

    Attributes:
        computed: How many trials have been given a row in this start.
        on_gpus: How many of those were computed on a GPU.
        errors: How many of those raised an error.
        statuses: How many of those have each status.
        first_error: The first error's traceback.
    """

    def __init__(self, plan: Plan, store: Store, rows: RowMaker, record: RunRecord, has_results: bool) -> None:
        self._plan, self._store, self._rows, self._record = plan, store, rows, record
        self._has_results = has_results
        self._incomplete: IncompleteRows | None = None  # Set only while stored rows are being filled in.
        self._schedule: Schedule | None = None  # That of new trials, which learns through all rounds.
        self._projections = Projections()
        self._reported_moves: set[tuple[str, str]] = set()
        self._unwritten: list[pa.Table] = []
        self._last_write = time.monotonic()
        self.computed = self.on_gpus = self.errors = 0
        self.statuses = Counter[str]()
        self.first_error = ""

    def flush(self) -> None:
        """Write the rows that have come back since the last write."""
        self._last_write = time.monotonic()
        if self._unwritten:
            self._store.append(joined(self._unwritten))
            self._unwritten = []

    def _report_slow(self, batch: Batch, seconds: float) -> None:
        message = f"{self._rows.describe(batch)} has given no result in {duration(seconds)}"
        say(f"{message}.")
        self._record.note_slow(message)

    def _report_move(self, batch: Batch, error: str) -> None:
        where, other = ("GPU", "CPU") if batch.on_gpu else ("CPU", "GPU")
        cause = error.strip().splitlines()[-1]
        if (where, cause) not in self._reported_moves:
            self._reported_moves.add((where, cause))
            say(f"{self._rows.describe(batch)} failed on a {where}, so such trials go to {other}s: {cause}")

    def _receive(self, outcome: Outcome, schedule: Schedule, missing: np.ndarray, has_gpus: bool) -> int:
        """Queue a batch's rows for writing, or the batch for another try. Returns how many trials got a row."""
        batch, rows = outcome.batch, outcome.rows
        self._projections.add(self._plan.curves[batch.curve], outcome.projections)
        if outcome.loss and schedule.retry(batch, outcome.loss):
            return 0
        if outcome.loss:
            rows = error_rows(1, f"{_GIVING_UP[outcome.loss]}\n{outcome.reason}")
        elif rows is not None:
            has_failed = bool(rows) and "error" in rows.schema.names and not rows["error"].null_count
            if has_failed and has_gpus and schedule.moves_after_failure(batch):
                self._report_move(batch, rows["error"][0].as_py())
                return 0
            iterations = pc.sum(rows["iterations"]).as_py() or 0 if "iterations" in rows.schema.names else 0
            schedule.learn(batch, len(rows), outcome.seconds, None if has_failed else iterations)
        if not rows:
            return 0
        self._record.clear_slow(self._rows.message_prefix(batch))
        batch = batch[: len(rows)]
        errors = rows["error"].drop_null() if "error" in rows.schema.names else []
        self.first_error = self.first_error or (errors[0].as_py() if len(errors) else "")
        missing[self._plan.first_cells[batch.curve] + batch.cells, batch.trials] = False
        if self._incomplete is None:
            self._unwritten.append(self._rows.new(batch, rows))
            self.errors += len(errors)
            self.statuses.update({one["values"]: one["counts"] for one in rows["status"].value_counts().to_pylist()})
            self.computed += len(rows)
            self.on_gpus += len(rows) * batch.on_gpu
            self._has_results |= len(errors) < len(rows)
        elif len(errors):
            raise UnfinishedError(f"A metric or image could not be filled in for stored trials:\n\n{errors[0]}")
        else:
            self._unwritten.append(self._incomplete.completed(batch, rows))
        return len(rows)

    def _send(self, pool: Pool, schedule: Schedule) -> int:
        """Give batches to the free workers, until none takes another. Returns how many were sent."""
        sent = 0
        for worker, has_gpu in pool.free_workers():
            if batch := schedule.next_for(worker, has_gpu, pool.size, pool.gpus):
                batch = replace(batch, projections=self._projections.of(self._plan.curves[batch.curve], batch.trials))
                pool.submit(worker, self._incomplete.as_before(batch) if self._incomplete else batch)
                sent += 1
        return sent and sent + self._send(pool, schedule)

    def _run(
        self, pool: Pool, schedule: Schedule, missing: np.ndarray, progress: Progress, stop_if_all_fail: bool = False
    ) -> None:
        """Run the schedule's trials, and clear them in the grid `missing`."""
        in_flight = 0
        while True:
            sending = not stop_if_all_fail or self._has_results or self.errors < ERRORS_BEFORE_PROBING
            in_flight += self._send(pool, schedule) if sending else 0
            if not in_flight and (schedule.is_empty or not sending):
                return
            for outcome in pool.collect(schedule.seconds_of_work, self._report_slow):
                in_flight -= 1
                progress.advance(self._receive(outcome, schedule, missing, bool(pool.gpus)))
            if time.monotonic() - self._last_write >= SECONDS_BETWEEN_WRITES:
                self.flush()
                if self._incomplete is None:
                    self._store.compact()
            self._record.heartbeat(self.computed, pool.hardware)

    def compute(self, pool: Pool, missing: np.ndarray, progress: Progress) -> None:
        """Give a row to every trial of the boolean grid `missing`, which has an entry for each (cell, trial)."""
        schedule = self._schedule = self._schedule or Schedule(self._plan, missing, pool.only_gpus or None)
        schedule.begin(missing)
        self._run(pool, schedule, missing, progress, stop_if_all_fail=True)
        if missing.any():
            left = np.flatnonzero(missing)
            probes = np.zeros_like(missing)
            probes.flat[left[np.linspace(0, len(left) - 1, PROBES).astype(int)]] = True
            schedule.begin(probes)
            self._run(pool, schedule, missing, progress)
        if not self._has_results:
            raise UnfinishedError(f"All {self.errors} trials that were tried failed. The first:\n\n{self.first_error}")
        if missing.any():
            schedule.begin(missing)
            self._run(pool, schedule, missing, progress)
        self.flush()

    def _fill_in(
        self, pool: Pool, chosen: np.ndarray, progress: Progress, companies: Companies | None, metrics: bool
    ) -> int:
        """Rewrite the rows, a file at a time. Returns how many are `IncompleteRows.unrepeated`."""
        unrepeated = 0
        for name, table, places in self._store.rows_of(self._plan.cell_ids, chosen):
            self._incomplete, before = IncompleteRows(self._plan, table, places, companies, metrics), self._store.names
            # Only the kind of device that computed a row is sure to repeat it.
            was_on_gpu = table["device"].cast(pa.string()).to_numpy() == "gpu"
            for on_gpu in np.unique(was_on_gpu).tolist():
                missing = np.zeros_like(chosen)
                missing[places] = was_on_gpu == on_gpu
                self._run(pool, Schedule(self._plan, missing, on_gpu), missing, progress)
            self.flush()
            self._store.remove_repeats({name} | (self._store.names - before))
            unrepeated += self._incomplete.unrepeated
        self._incomplete = None
        return unrepeated

    def fill_in(self, pool: Pool, chosen: np.ndarray, progress: Progress, metrics: bool) -> None:
        """Give the stored rows of the grid `chosen` their images, and the `metrics` if asked."""
        if not metrics:  # Few trials of a batch have images, so they are first tried without the others.
            self._fill_in(pool, chosen, progress, None, metrics)
            chosen = chosen & ~self._store.has_pictures(self._plan.cell_ids, chosen.shape[1])
        if unrepeated := self._fill_in(pool, chosen, progress, Companies(self._plan, self._store), metrics):
            say(f"{unrepeated:,} trials came out differently this time, so they keep their results and get no images.")
