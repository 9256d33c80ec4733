"""Interrupt a batch that takes too long, from inside the process that computes it."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Time spent importing, compiling or waiting in a debugger is no trial's, and the first two must not be cut short.
_NOT_COUNTED = ("<frozen importlib", "numba/core/", "torch/_dynamo/convert_frame", "/bdb.py")


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it passes through a user's `except Exception`."""


def _is_counted(frame: FrameType | None) -> bool:
    files = (outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame))
    return not any(mark in file for file in files for mark in _NOT_COUNTED)


@contextmanager
def deadline(seconds: float | None) -> Iterator[None]:
    """Raise OutOfTime in the block after this long. Only a main thread can be interrupted."""
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    ticks = 8
    left = ticks

    def tick(_: int, frame: FrameType | None) -> None:
        nonlocal left
        left = left - 1 if _is_counted(frame) else ticks
        if not left:
            raise OutOfTime

    handler = signal.signal(signal.SIGALRM, tick)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds / ticks, seconds / ticks)
    try:
        yield
    finally:
        left = -1
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
