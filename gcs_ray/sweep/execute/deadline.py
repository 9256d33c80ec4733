"""Interrupt a batch that takes too long, from inside the process that computes it."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Parts of the paths of code that imports, compiles or debugs. The clock restarts while any of it runs, since that time
# does not belong to the trial, and interrupting an import or a compilation would break the process.
_NOT_COUNTED = ("<frozen importlib", "numba/core/", "torch/_dynamo/convert_frame", "/bdb.py")
# How often within the time limit the stack is checked for such code.
_TICKS = 8


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it passes through a user's `except Exception`."""


def _is_counted(frame: FrameType | None) -> bool:
    files = (outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame))
    return not any(mark in file for file in files for mark in _NOT_COUNTED)


@contextmanager
def deadline(seconds: float | None) -> Iterator[None]:
    """Raise OutOfTime in the block after this long. Outside the main thread, which alone gets signals, do nothing."""
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    left = _TICKS

    def tick(_: int, frame: FrameType | None) -> None:
        nonlocal left
        left = left - 1 if _is_counted(frame) else _TICKS
        if not left:
            raise OutOfTime

    handler = signal.signal(signal.SIGALRM, tick)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds / _TICKS, seconds / _TICKS)
    try:
        yield
    finally:
        left = -1  # A tick that arrives during the clean-up must not raise.
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
