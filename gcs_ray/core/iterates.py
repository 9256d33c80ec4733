"""How a solver shows its signals on the way to its result, for figures of error against iterations and seconds.

The solver calls `report_iterate` after each iteration. That returns at once unless a sweep keeps histories. It returns
nothing either way, so the solver learns nothing of the truth, and the time that scoring takes is not counted.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from gcs_ray.core.errors import InputError
from gcs_ray.core.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor

    # From flat signals (R, n) and their trials' places in the batch (R,): each score of each signal.
    Scorer = Callable[[Tensor, Tensor], Mapping[str, Tensor]]

# The next iterate is kept once the count has grown by this share, so 5,000 iterations give about 80 points.
_GROWTH = 0.1
_ENTRIES_AT_ONCE, _REHEARSED = 2**21, 4


def _next_kept(count: Any) -> Any:
    return count + np.maximum((_GROWTH * count) // 1, 1).astype(np.int64)


def _on_host(values: Any) -> np.ndarray:
    return torch.as_tensor(values).numpy(force=True)


class History:
    """Listens to the solver of one batch. Time is shared equally among the trials that were being worked on.

    Attributes:
        overhead: The seconds that listening has taken, which are not the solver's.
    """

    def __init__(self, count: int, n: int, device: torch.device, score: Scorer) -> None:
        self._n, self._device, self._score = n, device, score
        self._iterations, self._due = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self._seconds = np.zeros(count)
        self._points: list[dict[str, np.ndarray]] = []
        self._resumed, self.overhead = time.perf_counter(), 0.0

    @contextmanager
    def _clock_stopped(self) -> Iterator[float]:
        """Gives the solver's seconds since the last stop. The work that it has queued on a GPU is part of them."""
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        stopped = time.perf_counter()
        with torch.no_grad():
            yield stopped - self._resumed
        self._resumed = time.perf_counter()
        self.overhead += self._resumed - stopped

    def _flat(self, signals: Any, count: int) -> Tensor:
        x = torch.as_tensor(signals).detach()
        if x.shape[:1] != (count,) or x.numel() != count * self._n:
            raise InputError(f"report_iterate needs signals of shape {(count, self._n)}, not {tuple(x.shape)}")
        return x.reshape(count, self._n).to(self._device)

    def _keep(self, x: Tensor, trials: np.ndarray, iterations: np.ndarray, seconds: np.ndarray) -> None:
        scores = self._score(x, torch.as_tensor(trials, device=self._device))
        point = {"trial": trials, "iterations": iterations, "seconds": seconds}
        self._points.append(point | {name: _on_host(values) for name, values in scores.items()})

    def add(self, x: Any, places: np.ndarray, steps: int) -> None:
        if not len(places):  # The time goes to the next trials that are reported.
            return
        with self._clock_stopped() as seconds:
            self._iterations[places] += steps
            self._seconds[places] += seconds / len(places)
            due = np.flatnonzero(self._iterations[places] >= self._due[places])
            if len(due):
                signals, kept = self._flat(x() if callable(x) else x, len(places)), places[due]
                self._keep(signals[due.tolist()], kept, self._iterations[kept], self._seconds[kept])
                self._due[kept] = _next_kept(self._iterations[kept])

    def add_recorded(self, points: Any, trials: np.ndarray, iterations: Any, seconds: Any, decode: Any) -> None:
        with self._clock_stopped() as elapsed:
            steps = _on_host(iterations).astype(np.int64)
            if seconds is None:
                lengths = np.zeros_like(self._iterations)
                np.maximum.at(lengths, trials, steps)
                seconds = steps * elapsed / max(lengths.sum(), 1)
            counts, times = self._iterations[trials] + steps, self._seconds[trials] + _on_host(seconds)
            size = max(_ENTRIES_AT_ONCE // self._n, 1)
            for part in (slice(start, start + size) for start in range(0, len(trials), size)):
                signals = self._flat(decode(points[part]) if decode else points[part], len(trials[part]))
                self._keep(signals, trials[part], counts[part], times[part])
            np.maximum.at(self._iterations, trials, counts)
            np.maximum.at(self._seconds, trials, times)

    def ending_with(self, x: Tensor, iterations: Tensor | None) -> dict[str, np.ndarray]:
        """All points, in order of "trial" and then of time. Each trial's last is its result, one of the signals `x`."""
        with self._clock_stopped() as seconds:
            counts = np.maximum(self._iterations, 0 if iterations is None else _on_host(iterations).astype(np.int64))
            self._keep(x, np.arange(len(x)), counts, self._seconds + seconds / len(x))
        columns = {name: np.concatenate([point[name] for point in self._points]) for name in self._points[-1]}
        order = np.lexsort((columns["seconds"], columns["iterations"], columns["trial"]))
        return {name: values[order] for name, values in columns.items()}


# Who listens, and the places in its batch of the trials that the solver now numbers from 0.
_LISTENER: ContextVar[tuple[History, np.ndarray] | None] = ContextVar("listener", default=None)


@contextmanager
def _heard_by(listener: tuple[History, np.ndarray] | None) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def _among(places: np.ndarray, trials: Any) -> np.ndarray:
    return places if trials is None else np.atleast_1d(places[_on_host(trials)])


@contextmanager
def listening(count: int, n: int, device: torch.device, score: Scorer) -> Iterator[History]:
    """Keep the history of a batch of `count` trials, whose signals have `n` entries. Its clock starts now."""
    history = History(count, n, device, score)
    with _heard_by((history, np.arange(count))):
        yield history


class _Warm(BaseException):
    """Ends a rehearsal. It is no Exception, so that a solver does not take it for an error of its own."""


def rehearse(solve: Callable[[], object], n: int, device: torch.device) -> None:
    """Run a solver of one trial for its first few iterates, so that imports and compilation stay off later clocks."""
    calls = itertools.count(1)

    def stop_soon(x: Tensor, trials: Tensor) -> Mapping[str, Tensor]:
        if next(calls) == _REHEARSED:
            raise _Warm
        return {}

    with suppress(_Warm), listening(1, n, device, stop_soon):
        solve()


def is_wanted() -> bool:
    """Whether anyone listens, for a solver that has to prepare for reporting."""
    return _LISTENER.get() is not None


def report_iterate(x: Any, trials: Any = None, steps: int = 1) -> None:
    """From inside a solver: say that it has done an iteration, and where it now is.

    Args:
        x: The current signals, (B, n) or (B, *shape). Or a function that gives them, such as `lambda: decoder(z)`,
            which is called only for the iterates that are kept, without gradients and off the clock.
        trials: Which trials of the batch these are, as numbers or a mask; by default all.
        steps: The iterations that each has done since it was last reported; 0 for a starting point. They add up over
            restarts.

    Raises:
        InputError: If a history is being kept and the signals have another shape.
    """
    if (listener := _LISTENER.get()) is not None:
        history, places = listener
        history.add(x, _among(places, trials), steps)


def report_recorded(
    points: Any, trials: Any, iterations: Any, seconds: Any = None, decode: Callable[[Any], Any] | None = None
) -> None:
    """Report iterates after the fact, for a loop that cannot call Python. Each argument has a row for each iterate.

    Args:
        points: Signals (R, n), or what `decode` turns into signals, such as latents (R, k). All are kept, so record
            those at `kept_iterations`, and each trial's last.
        trials: The trial of each (R,).
        iterations: How many that trial had done, since it was last reported before this call (R,).
        seconds: How long those had taken (R,). By default the time since the last report is shared out by iterations.
        decode: It is given a slice of `points` at a time.
    """
    if (listener := _LISTENER.get()) is not None:
        history, places = listener
        history.add_recorded(points, _among(places, trials), iterations, seconds, decode)


def kept_iterations(most: int) -> np.ndarray:
    """The counts of iterations, from 0 to at most `most`, at which `report_iterate` keeps an iterate."""
    counts = [0]
    while (following := int(_next_kept(counts[-1]))) <= most:
        counts.append(following)
    return np.array(counts)


@contextmanager
def only_trials(trials: Any) -> Iterator[None]:
    """Around an inner solver that is given these trials of the batch, as numbers or a mask, and numbers them from 0."""
    listener = _LISTENER.get()
    with _heard_by(listener and (listener[0], _among(listener[1], trials))):
        yield


@contextmanager
def unreported() -> Iterator[None]:
    """Around an inner solver whose iterates are not signals of this batch. Its time still counts."""
    with _heard_by(None):
        yield
