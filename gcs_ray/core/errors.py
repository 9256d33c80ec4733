"""The error that means "the user's input is wrong", and the wording that goes with it."""

import shlex
import signal
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import SequenceMatcher


class InputError(ValueError):
    """A spec, file or argument that cannot be used. The command prints it and exits with status 2."""


_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


@contextmanager
def command_line_spelling() -> Iterator[None]:
    """For a command whose options are flags, and not a spec's fields or a function's arguments."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def option(name: str, value: object = ...) -> str:
    """An option, with any value, as the user would type it: `latent_shape = [4, 1]`, or `--latent-shape 4,1`."""
    if not _ON_COMMAND_LINE.get():
        return name if value is ... else f"{name} = {str(value).lower() if isinstance(value, bool) else repr(value)}"
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    if value is ... or isinstance(value, bool):
        return flag
    return f"{flag} {','.join(map(str, value)) if isinstance(value, list | tuple) else shlex.quote(str(value))}"


def suggest(value: object, valid: Iterable[str]) -> str:
    """Name the valid choice nearest to `value`, then all of them."""
    names = sorted(valid)
    # The second ratio ignores order, so that "dtc" is nearer to "dct" than to "dft".
    matchers = {name: SequenceMatcher(None, str(value).lower(), name.lower()) for name in names}
    scores = {name: (matcher.ratio(), matcher.quick_ratio()) for name, matcher in matchers.items()}
    nearest = max((name for name in names if scores[name][0] >= 0.4), key=scores.__getitem__, default=None)
    listed = f"Valid: {', '.join(names)}."
    return f"Did you mean {nearest!r}? {listed}" if nearest else listed


def require_choice(argument: str, value: object, valid: Iterable[str]) -> None:
    """Refuse a `value` that is not among the `valid` names."""
    names = list(valid)
    if value not in names:
        raise InputError(
            f"{argument}{' ' if argument.startswith('--') else ' = '}{value!r} is not known. {suggest(value, names)}"
        )


class UnfinishedError(RuntimeError):
    """The sweep stopped early. What was done is stored, and the same call goes on. The command exits with status 1."""


def is_termination(error: BaseException) -> bool:
    """Whether it was raised by the handler of SIGTERM, and not by a `sys.exit` in the user's code."""
    handler = getattr(signal.getsignal(signal.SIGTERM), "__code__", None)
    return any(frame.f_code is handler for frame, _ in traceback.walk_tb(error.__traceback__))
