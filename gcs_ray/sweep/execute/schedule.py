"""Cut the trials that are left into batches, and decide which worker gets which."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace

import numpy as np

from gcs_ray.sweep.execute.pool import Loss
from gcs_ray.sweep.spec.curve import Batch
from gcs_ray.sweep.spec.plan import Plan

BATCH_SECONDS = 1.0
# A GPU is not full while it finishes a batch's last trials, so its batches are longer.
GPU_BATCH_SECONDS = 4.0
FIRST_BATCH, FIRST_GPU_BATCH, LARGEST_BATCH = 4, 64, 2**16
# Trials that are solved together are stored together, so a batch is given up after this long, and cut smaller.
LONGEST_SECONDS = 45.0
# A worker is taken to be stuck after this many times what its batch should take, and never sooner than this.
STUCK_FACTOR, STUCK_SECONDS = 20, 30.0
# Any batch on a GPU may be the one in which its step is compiled.
COMPILING_SECONDS = 600.0
# After this many lost workers a batch is split, and a lone trial is stored as an error.
MOST_LOSSES = 3


@dataclass
class _Pace:
    """What the batches of one curve have shown, on one kind of device."""

    size: int | None = None  # How many trials the clock allows in a batch.
    seconds_each: float = 0.0  # For one trial, in the latest batch.
    longest: float = 0.0  # The seconds of the longest batch.
    shortest: float = math.inf  # Those of the shortest.
    alone: float = 0.0  # The seconds of the latest batch of one trial.


class Schedule:
    """`missing` is a boolean array of (cell, trial)."""

    def __init__(self, plan: Plan, missing: np.ndarray) -> None:
        self._plan, self._trials = plan, missing.shape[1]
        # For each network, and each of its curves: the trials that are left, in order, as cell * trials + trial.
        self._left: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for index, curve in enumerate(plan.curves):
            if len(left := np.flatnonzero(missing[plan.cells(index)]).astype(np.int32)):
                self._left[curve.network.key][index] = left
        self._holding: dict[int, str] = {}
        self._paces: dict[tuple[int, bool], _Pace] = defaultdict(_Pace)
        self._again: deque[Batch] = deque()
        self._last: deque[Batch] = deque()
        self._total = self._unsent = int(missing.sum())
        self._seconds_each = 0.0

    @property
    def is_empty(self) -> bool:
        return not (self._left or self._again or self._last)

    @property
    def seconds_of_work(self) -> float:
        return self._unsent * self._seconds_each

    def _network_for(self, worker: int) -> str:
        """The one it holds, since a change costs a build; else the first that fewest others are working on."""
        if self._holding.get(worker) not in self._left:
            crowd = Counter(self._holding.values())
            free = next((key for key in self._left if key not in crowd), None)
            self._holding[worker] = free or min(self._left, key=crowd.__getitem__)
        return self._holding[worker]

    def _count(self, index: int, left: np.ndarray, on_gpu: bool, workers: int) -> int:
        curve, pace, block = self._plan.curves[index], self._paces[index, on_gpu], self._plan.spec.settings.batch_size
        if block or not (on_gpu or curve.ignores_batch):
            # Blocks lie at fixed places in the grid, so a resumed sweep forms the batches that were interrupted.
            block = block or curve.trials_at_once(curve.ms[-1])
            count = int(np.searchsorted(left, (int(left[0]) // block + 1) * block))
            return min(count, pace.size or count)
        # Batches shrink towards the end, so that the workers finish together. On a GPU a small one saves no time.
        share = max(1, self._unsent // (3 * workers))
        if on_gpu:
            worthwhile = 2 * pace.shortest / pace.seconds_each if pace.seconds_each else FIRST_GPU_BATCH
            share = max(self._unsent // workers, min(math.ceil(worthwhile), math.ceil(self._total / workers)))
        return min(pace.size or (FIRST_GPU_BATCH if on_gpu else FIRST_BATCH), share)

    def _timed(self, batch: Batch) -> Batch:
        pace, settings = self._paces[batch.curve, batch.on_gpu], self._plan.spec.settings
        # Where one trial takes as long as many together, small batches would save nothing.
        limit = None if len(batch) == 1 or settings.batch_size else max(LONGEST_SECONDS, 3 * pace.alone)
        expected = max(pace.longest, pace.seconds_each * len(batch))
        patience = max(STUCK_SECONDS, STUCK_FACTOR * expected) if expected else None
        if patience and len(batch) == 1:
            patience *= 2**batch.losses
        if settings.timeout:
            # The worker keeps this time itself, unless it hangs in compiled code. It may halve the batch many times.
            patience = max(patience or 4 * STUCK_SECONDS, 2 * settings.timeout * len(batch))
        return replace(batch, limit=limit, patience=patience and patience + COMPILING_SECONDS * batch.on_gpu)

    def next_for(self, worker: int, on_gpu: bool, workers: int) -> Batch | None:
        if self._again or not self._left:
            waiting = self._again or self._last
            return self._timed(replace(waiting.popleft(), on_gpu=on_gpu)) if waiting else None
        network = self._network_for(worker)
        curves = self._left[network]
        index = next(iter(curves))
        taken, curves[index] = np.split(curves[index], [self._count(index, curves[index], on_gpu, workers)])
        if not len(curves[index]):
            del curves[index]
            if not curves:
                del self._left[network]
        self._unsent -= len(taken)
        return self._timed(Batch(index, *np.divmod(taken, self._trials), on_gpu=on_gpu))

    def learn(self, batch: Batch, finished: int, seconds: float) -> None:
        """The first `finished` trials of a batch took this long. Any others are sent again."""
        curve, pace = self._plan.curves[batch.curve], self._paces[batch.curve, batch.on_gpu]
        if finished < len(batch):
            curves, rest = self._left[curve.network.key], batch[finished:]
            returned = (rest.cells * self._trials + rest.trials).astype(np.int32)
            curves[batch.curve] = np.union1d(returned, curves.get(batch.curve, returned))
            self._unsent += len(rest)
        if not finished:
            pace.size = min(pace.size or len(batch), max(1, len(batch) // 16))
            return
        self._seconds_each = pace.seconds_each = max(seconds, 1e-6) / finished
        pace.longest, pace.alone = max(pace.longest, seconds), seconds if finished == 1 else pace.alone
        pace.shortest = min(pace.shortest, seconds)
        if batch.on_gpu:
            # A batch lasts at least as long as its slowest trial, however few others it has.
            aim = min(max(GPU_BATCH_SECONDS, 2 * pace.shortest), max(LONGEST_SECONDS / 2, 2 * pace.alone))
        elif curve.ignores_batch:
            aim = BATCH_SECONDS
        elif pace.size:  # A whole block was too slow.
            aim = max(LONGEST_SECONDS / 2, 2 * pace.alone)
        else:
            return
        pace.size = int(min(max(aim / pace.seconds_each + 1e-6, 1), 8 * finished, LARGEST_BATCH))

    def retry(self, batch: Batch, loss: Loss) -> bool:
        """Queue a lost batch again. False if it is one trial that has used up its tries."""
        losses = batch.losses + (loss in (Loss.DIED, Loss.STUCK))
        if len(batch) == 1 and losses >= MOST_LOSSES:
            return False
        parts = [replace(batch, losses=losses)]
        if len(batch) > 1 and loss is Loss.STUCK and losses > 1:
            # Each try costs a long wait, so the culprit is found in few rounds.
            size = 1 if len(batch) <= 64 else math.isqrt(len(batch))
            parts = [replace(batch[at : at + size], losses=1) for at in range(0, len(batch), size)]
        elif len(batch) > 1 and (loss is Loss.EXHAUSTED or losses >= MOST_LOSSES):
            parts = [replace(half, losses=min(losses, MOST_LOSSES - 1)) for half in batch.halves()]
        # What was stuck may be stuck again, so all other work goes first.
        (self._last if loss is Loss.STUCK else self._again).extend(parts)
        return True
