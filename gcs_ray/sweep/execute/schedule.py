"""Cut the trials that are left into batches, and decide which worker gets which."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace

import numpy as np

from gcs_ray.sweep.execute.pool import WorkerLoss
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import Plan

# How long a batch should take. A GPU is partly idle while it finishes a batch's last trials, so its batches are longer.
BATCH_SECONDS, GPU_BATCH_SECONDS = 1.0, 4.0
# In trials. A curve's first batch is small, since nothing is known yet of its speed.
FIRST_BATCH, FIRST_GPU_BATCH, LARGEST_BATCH = 4, 64, 2**16
# Trials that are solved together are stored only when all have ended. So that a kill loses little, a batch that takes
# longer than this is given up and cut smaller.
LONGEST_SECONDS = 45.0
# A worker counts as stuck after STUCK_FACTOR times the batch's expected time, but never before STUCK_SECONDS.
STUCK_FACTOR, STUCK_SECONDS = 20, 30.0
# Added to that on a GPU, where the solver's step may be compiled during any batch.
COMPILING_SECONDS = 600.0
# A batch that has cost this many workers is halved. If it is a single trial, that is stored as an error.
MOST_LOST_WORKERS = 3


@dataclass
class _Timings:
    """How long the batches of one curve have taken, on one kind of device."""

    size: int | None = None  # The trials that a batch should have; None while time has not limited it.
    seconds_each: float = 0.0  # The seconds of one trial, in the latest batch.
    longest: float = 0.0  # The seconds of the longest batch.
    shortest: float = math.inf  # The seconds of the shortest batch.
    alone: float = 0.0  # The seconds of the latest batch that had only one trial.


class Schedule:
    """Hands out the trials of the boolean grid `missing`, which has an entry for each (cell, trial), in batches.

    Call `next_for` to get a worker's next batch. Then call `learn` when the batch comes back, or `retry` if its worker
    was lost.
    """

    def __init__(self, plan: Plan, missing: np.ndarray) -> None:
        self._plan, self._trials = plan, missing.shape[1]
        # For each network, and each of its curves: the trials that are left, in order, as cell * trials + trial.
        self._left: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for index, curve in enumerate(plan.curves):
            if len(left := np.flatnonzero(missing[plan.cells(index)]).astype(np.int32)):
                self._left[curve.network.key][index] = left
        self._network_of: dict[int, str] = {}  # The key of the network that each worker has built.
        self._timings: dict[tuple[int, bool], _Timings] = defaultdict(_Timings)  # By (curve, on_gpu).
        self._retries: deque[Batch] = deque()  # These go before any new batch.
        self._stuck_retries: deque[Batch] = deque()  # These go after all others, since they may get stuck again.
        self._total = self._unsent = int(missing.sum())
        self._seconds_each = 0.0

    @property
    def is_empty(self) -> bool:
        return not (self._left or self._retries or self._stuck_retries)

    @property
    def seconds_of_work(self) -> float:
        """About how long the unsent trials would take one worker."""
        return self._unsent * self._seconds_each

    def _network_for(self, worker: int) -> str:
        """The network that the worker has built, while that has trials left; then the one with the fewest workers."""
        if self._network_of.get(worker) not in self._left:
            workers_on = Counter(self._network_of.values())
            free = next((key for key in self._left if key not in workers_on), None)
            self._network_of[worker] = free or min(self._left, key=workers_on.__getitem__)
        return self._network_of[worker]

    def _batch_size(self, index: int, left: np.ndarray, on_gpu: bool, workers: int) -> int:
        """How many of the trials that are `left` of one curve go into its next batch."""
        curve, timings = self._plan.curves[index], self._timings[index, on_gpu]
        block = self._plan.spec.settings.batch_size
        if block or not (on_gpu or curve.ignores_batch):
            # A batch's other trials can affect rounding. So the grid is cut into fixed blocks, and a resumed sweep
            # forms the same batches as one that was never interrupted.
            block = block or curve.trials_at_once(curve.ms[-1])
            count = int(np.searchsorted(left, (int(left[0]) // block + 1) * block))
            return min(count, timings.size or count)
        # Batches shrink towards the end, so that the workers finish together.
        share = max(1, self._unsent // (3 * workers))
        if on_gpu:
            # Even a tiny batch takes a GPU about as long as the shortest so far, so shrinking stops at twice that.
            worthwhile = 2 * timings.shortest / timings.seconds_each if timings.seconds_each else FIRST_GPU_BATCH
            share = max(self._unsent // workers, min(math.ceil(worthwhile), math.ceil(self._total / workers)))
        return min(timings.size or (FIRST_GPU_BATCH if on_gpu else FIRST_BATCH), share)

    def _with_limits(self, batch: Batch) -> Batch:
        """The batch, with the times after which the worker gives it up and the driver gives the worker up."""
        timings, settings = self._timings[batch.curve, batch.on_gpu], self._plan.spec.settings
        # If one trial alone takes nearly as long as the batch, cutting the batch would not make it quicker.
        limit = None if len(batch) == 1 or settings.batch_size else max(LONGEST_SECONDS, 3 * timings.alone)
        expected = max(timings.longest, timings.seconds_each * len(batch))
        stuck_after = max(STUCK_SECONDS, STUCK_FACTOR * expected) if expected else None
        if stuck_after and len(batch) == 1:
            stuck_after *= 2**batch.lost_workers
        if settings.timeout:
            # The worker enforces the timeout, unless it hangs in compiled code. To find the slow trials it halves the
            # batch again and again, which may cost two timeouts for each trial.
            stuck_after = max(stuck_after or 4 * STUCK_SECONDS, 2 * settings.timeout * len(batch))
        if stuck_after and batch.on_gpu:
            stuck_after += COMPILING_SECONDS
        return replace(batch, time_limit=limit, stuck_after=stuck_after)

    def next_for(self, worker: int, on_gpu: bool, workers: int) -> Batch | None:
        """The next batch for this worker, which is one of `workers`; None if all trials have been sent."""
        if self._retries or not self._left:
            waiting = self._retries or self._stuck_retries
            return self._with_limits(replace(waiting.popleft(), on_gpu=on_gpu)) if waiting else None
        network = self._network_for(worker)
        curves = self._left[network]
        index = next(iter(curves))
        taken, curves[index] = np.split(curves[index], [self._batch_size(index, curves[index], on_gpu, workers)])
        if not len(curves[index]):
            del curves[index]
            if not curves:
                del self._left[network]
        self._unsent -= len(taken)
        return self._with_limits(Batch(index, *np.divmod(taken, self._trials), on_gpu=on_gpu))

    def learn(self, batch: Batch, finished: int, seconds: float) -> None:
        """Note that the first `finished` trials of a batch took these `seconds`. Its other trials are sent again."""
        curve, timings = self._plan.curves[batch.curve], self._timings[batch.curve, batch.on_gpu]
        if finished < len(batch):
            curves, rest = self._left[curve.network.key], batch[finished:]
            returned = (rest.cells * self._trials + rest.trials).astype(np.int32)
            curves[batch.curve] = np.union1d(returned, curves.get(batch.curve, returned))
            self._unsent += len(rest)
        if not finished:
            timings.size = min(timings.size or len(batch), max(1, len(batch) // 16))
            return
        self._seconds_each = timings.seconds_each = max(seconds, 1e-6) / finished
        timings.longest, timings.alone = max(timings.longest, seconds), seconds if finished == 1 else timings.alone
        timings.shortest = min(timings.shortest, seconds)
        longest_target = max(LONGEST_SECONDS / 2, 2 * timings.alone)
        if batch.on_gpu:
            # A batch lasts at least as long as its slowest trial, however few others it has.
            target_seconds = min(max(GPU_BATCH_SECONDS, 2 * timings.shortest), longest_target)
        elif curve.ignores_batch:
            target_seconds = BATCH_SECONDS
        elif timings.size:  # A whole block has been too slow before.
            target_seconds = longest_target
        else:
            return
        # A batch grows at most eightfold, since a few trials say little of how long others will take.
        timings.size = int(min(max(target_seconds / timings.seconds_each + 1e-6, 1), 8 * finished, LARGEST_BATCH))

    def retry(self, batch: Batch, loss: WorkerLoss) -> bool:
        """Queue a lost batch again, perhaps in parts. Returns False if it is one trial that has used up its tries."""
        lost = batch.lost_workers + (loss in (WorkerLoss.DIED, WorkerLoss.STUCK))
        if len(batch) == 1 and lost >= MOST_LOST_WORKERS:
            return False
        parts = [replace(batch, lost_workers=lost)]
        if len(batch) > 1 and loss is WorkerLoss.STUCK and lost > 1:
            # Each try costs a long wait, so the batch is cut into many parts, to find the guilty trial in few rounds.
            size = 1 if len(batch) <= 64 else math.isqrt(len(batch))
            parts = [replace(batch[at : at + size], lost_workers=1) for at in range(0, len(batch), size)]
        elif len(batch) > 1 and (loss is WorkerLoss.EXHAUSTED or lost >= MOST_LOST_WORKERS):
            parts = [replace(half, lost_workers=min(lost, MOST_LOST_WORKERS - 1)) for half in batch.halves()]
        (self._stuck_retries if loss is WorkerLoss.STUCK else self._retries).extend(parts)
        return True
