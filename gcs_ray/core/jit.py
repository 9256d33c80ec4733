"""Compile with numba, and cache the result for exactly as long as its source stays the same."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numba


def cached_njit(sources: Iterable[Path], **options: Any) -> Callable[[Any], Any]:
    """A decorator like `numba.njit(cache=True)`, for functions that call code in any of the files `sources`.

    numba notices a change only in the file of the decorated function, and only by its date and size. But it names the
    cache after the function. So a digest of all the sources is put in that name, and each version gets its own cache.
    """
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()[:12]

    def compile_lazily(function: Any) -> Any:
        function.__qualname__ += f"_{digest}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder for the cache can be written, so each process compiles for itself.
            return numba.njit(**options)(function)

    return compile_lazily
