"""Feed a pool with batches and store what comes back. The driver alone writes."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcs_ray.core.errors import UnfinishedError
from gcs_ray.core.progress import Progress, duration, say
from gcs_ray.core.schema import error_rows, joined
from gcs_ray.sweep.execute.pool import Loss, Outcome, Pool
from gcs_ray.sweep.execute.schedule import Schedule
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.record import RunRecord
from gcs_ray.sweep.store.results import Store
from gcs_ray.sweep.store.rows import RowMaker, UnscoredRows

SECONDS_BETWEEN_WRITES = 1.5
# After this many errors and no result, a few trials from all over the grid decide whether to go on.
ERRORS_BEFORE_DOUBT, PROBES = 8, 16
_LAST_WORDS = {
    Loss.DIED: "The worker died each time it ran this trial.",
    Loss.STUCK: "The worker was stuck each time it ran this trial. If it only needs longer, give the spec a `timeout`.",
}


class Driver:
    def __init__(self, plan: Plan, store: Store, rows: RowMaker, record: RunRecord, has_results: bool) -> None:
        self._plan, self._store, self._rows, self._record = plan, store, rows, record
        self._has_results = has_results
        self._unscored: UnscoredRows | None = None
        self._unwritten: list[pa.Table] = []
        self._written = time.monotonic()
        self.computed = self.errors = self.nans = 0
        self.first_error = ""

    def flush(self) -> None:
        self._written = time.monotonic()
        if self._unwritten:
            self._store.append(joined(self._unwritten))
            self._unwritten = []

    def _report_slow(self, batch: Batch, seconds: float) -> None:
        message = f"{self._rows.describe(batch)} has given no result in {duration(seconds)}"
        say(f"{message}.")
        self._record.note_slow(message)

    def _take(self, outcome: Outcome, schedule: Schedule, missing: np.ndarray) -> int:
        """Returns how many trials now have a row."""
        batch, rows = outcome.batch, outcome.rows
        if outcome.loss and schedule.retry(batch, outcome.loss):
            return 0
        if outcome.loss:
            rows = error_rows(1, f"{_LAST_WORDS[outcome.loss]}\n{outcome.reason}")
        elif rows is not None:
            schedule.learn(batch, len(rows), outcome.seconds)
        if not rows:
            return 0
        self._record.clear_slow(self._rows.name_of(batch))
        batch = batch[: len(rows)]
        errors = rows["error"].drop_null() if "error" in rows.schema.names else []
        self.first_error = self.first_error or (errors[0].as_py() if len(errors) else "")
        missing[self._plan.first_cells[batch.curve] + batch.cells, batch.trials] = False
        if self._unscored is None:
            self._unwritten.append(self._rows.new(batch, rows))
            self.errors += len(errors)
            self.nans += pc.sum(pc.is_in(rows["status"], pa.array(["nan"]))).as_py()
            self.computed += len(rows)
            self._has_results |= len(errors) < len(rows)
        elif len(errors):
            raise UnfinishedError(f"A metric could not be filled in for stored trials:\n\n{self.first_error}")
        else:
            self._unwritten.append(self._unscored.with_metrics(batch, rows))
        return len(rows)

    def _drain(
        self, pool: Pool, chosen: np.ndarray, missing: np.ndarray, progress: Progress, stop_if_all_fail: bool = False
    ) -> None:
        """Run the `chosen` trials, and strike them from `missing`."""
        schedule, in_flight = Schedule(self._plan, chosen), 0
        while True:
            sending = not stop_if_all_fail or self._has_results or self.errors < ERRORS_BEFORE_DOUBT
            for worker, on_gpu in pool.free_places() if sending else ():
                if batch := schedule.next_for(worker, on_gpu, pool.size):
                    pool.submit(
                        worker, replace(batch, latents=self._unscored.latents(batch)) if self._unscored else batch
                    )
                    in_flight += 1
            if not in_flight and (schedule.is_empty or not sending):
                return
            for outcome in pool.collect(schedule.seconds_of_work, self._report_slow):
                in_flight -= 1
                progress.advance(self._take(outcome, schedule, missing))
            if time.monotonic() - self._written >= SECONDS_BETWEEN_WRITES:
                self.flush()
                if self._unscored is None:
                    self._store.compact()
            self._record.beat(self.computed, pool.hardware)

    def compute(self, pool: Pool, missing: np.ndarray, progress: Progress) -> None:
        """Give every (cell, trial) in `missing` a row."""
        self._drain(pool, missing, missing, progress, stop_if_all_fail=True)
        if missing.any():
            left = np.flatnonzero(missing)
            probes = np.zeros_like(missing)
            probes.flat[left[np.linspace(0, len(left) - 1, PROBES).astype(int)]] = True
            self._drain(pool, probes, missing, progress)
        if not self._has_results:
            raise UnfinishedError(f"All {self.errors} trials that were tried failed. The first:\n\n{self.first_error}")
        if missing.any():
            self._drain(pool, missing, missing, progress)
        self.flush()

    def fill_in_metrics(self, pool: Pool, progress: Progress) -> None:
        """Write each stored row that lacks one of the spec's metrics again, with it, a file at a time."""
        for name, table, cells, trials in self._store.unscored(self._plan.cell_ids, self._plan.spec.settings.trials):
            self._unscored, before = UnscoredRows(self._plan, table, cells, trials), self._store.names
            missing = np.zeros((len(self._plan.cell_ids), self._plan.spec.settings.trials), bool)
            missing[cells, trials] = True
            self._drain(pool, missing, missing, progress)
            self.flush()
            self._store.remove_repeats({name} | (self._store.names - before))
        self._unscored = None
