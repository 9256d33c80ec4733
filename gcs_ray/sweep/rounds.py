"""Compute what an output lacks, in rounds: a tuned or adaptive sweep decides from each round what the next wants."""

from collections.abc import Callable

import numpy as np

from gcs_ray.runtime.progress import Progress, say
from gcs_ray.storage.output import PLAN, Output
from gcs_ray.sweep.execute.driver import Driver
from gcs_ray.sweep.execute.pool import Pool
from gcs_ray.sweep.reconcile import Reconciled
from gcs_ray.sweep.regroup import regroup
from gcs_ray.sweep.store.demand import Allocate, demand
from gcs_ray.sweep.store.record import RunRecord
from gcs_ray.sweep.store.request import Request
from gcs_ray.sweep.store.results import Store
from gcs_ray.sweep.store.rows import RowMaker


class Rounds:
    """The work of one run, and its record.

    `pool` starts the workers when it is first called, so a sweep with nothing to compute starts none. A run whose
    `request` is not the latest only adds its trials: it leaves the output's plan, and the stored rows, as they are.

    Attributes:
        driver: It has the counts of what was computed.
    """

    def __init__(
        self, start: Reconciled, store: Store, output: Output, request: Request, pool: Callable[[], Pool]
    ) -> None:
        self._start, self._store, self._output, self._request, self._pool = start, store, output, request, pool
        plan, self._record = start.plan, RunRecord(output, start.plan.spec)
        self._grid, self._rows = (plan.cell_ids, plan.trials), RowMaker(plan, start.labels, self._record.name)
        self.driver = Driver(plan, store, self._rows, self._record, has_results=bool(store.has(*self._grid).any()))

    def _fill_in(self, chosen: np.ndarray, metrics: bool) -> None:
        what = ", ".join(self._start.plan.metrics) if metrics else "images"
        say(f"Filling in {what} for {chosen.sum():,} stored trials.")
        workers = self._pool()
        with Progress(int(chosen.sum()), 0, "trials") as progress:
            self.driver.fill_in(workers, chosen, progress, metrics)

    def _until_nothing_is_missing(self, allocate: Allocate) -> np.ndarray:
        store, grid, has_filled_pictures = self._store, self._grid, False
        while True:
            wanted, missing = demand(
                self._start.plan, store, store.has(*grid) | store.has(*grid, errors=True), allocate
            )
            if is_latest := self._request.is_latest():
                self._output.write_table(PLAN, self._rows.cells(wanted))
            store.follow_plan()
            self._record.heartbeat(self.driver.computed, {})
            total, left = int(wanted.sum()), int(missing.sum())
            may_fill_pictures = is_latest and not has_filled_pictures
            if is_latest and (unscored := store.has(*grid, scored=False)).any():
                self._fill_in(unscored, metrics=True)
            elif left:
                say(f"{total - left:,} of {total:,} trials are in {self._output.where()}; computing {left:,}.")
                workers = self._pool()
                with Progress(total, total - left, "trials") as progress:
                    self.driver.compute(workers, missing, progress)
            elif may_fill_pictures and (unpictured := self._start.missing_pictures(store, wanted)).any():
                self._fill_in(unpictured, metrics=False)
                has_filled_pictures = True
            else:
                return wanted
            store.compact(final=True)
            store.refresh()
            store.even_out_columns()

    def _report_devices(self) -> None:
        if not (self.driver.computed and self._pool().gpus) or self._pool().only_gpus:
            return
        if on_gpus := self.driver.on_gpus:
            say(f"GPUs computed {on_gpus:,} trials and CPUs {self.driver.computed - on_gpus:,}, by their speeds here.")
        else:
            say("CPUs computed every trial: no GPU was faster in the time that it could be given. --gpus 1 insists.")

    def run(self, allocate: Allocate) -> np.ndarray:
        """Returns the trials wanted in each cell."""
        self._store.drop_errors()
        if self._request.is_latest():
            regroup(self._start.plan, self._store, bool(self._start.missing.any()))
        state = "stopped"
        try:
            wanted = self._until_nothing_is_missing(allocate)
            state = "finished"
            self._report_devices()
            return wanted
        except BaseException:
            self._output.stop_waiting_out_outages()
            raise
        finally:
            # Rows are saved before Ray is shut down, since a scheduler's SIGKILL may follow its SIGTERM at once.
            self.driver.flush()
            self._store.refresh()
            self._record.heartbeat(self.driver.computed, {}, state)
