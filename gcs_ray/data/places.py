"""Data files on a disk or S3: listing them, opening them, and remembering what reading them whole has shown."""

import contextlib
import hashlib
import io
import json
import time
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, Self

import pyarrow.fs

from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.files import cache_folder, write_atomically
from gcs_ray.runtime.remote import NotHereError, check_uri

# A file that was written this recently could be written again without a change in its time.
_SETTLED_SECONDS = 2.0


class _Stat(NamedTuple):
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int = 0


@cache
def _s3(bucket: str, query: str) -> Any:
    return pyarrow.fs.FileSystem.from_uri(f"s3://{bucket}{query}")[0]


@dataclass(frozen=True)
class S3Path:
    """An object or folder on S3, with the methods of `Path` that the readers use. `query` has pyarrow's options."""

    key: PurePosixPath
    query: str = ""

    @classmethod
    def of(cls, uri: str) -> Self:
        check_uri(uri)
        key, mark, query = uri.removeprefix("s3://").partition("?")
        return cls(PurePosixPath(key), mark + query)

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    def with_suffix(self, suffix: str) -> Self:
        return replace(self, key=self.key.with_suffix(suffix))

    @property
    def filesystem(self) -> Any:
        return _s3(self.key.parts[0], self.query)

    def _info(self) -> Any:
        try:
            return self.filesystem.get_file_info(str(self.key))
        except (OSError, ValueError) as error:
            raise NotHereError(f"{self} cannot be read: {error}") from None

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def is_dir(self) -> bool:
        return bool(self._info().type == pyarrow.fs.FileType.Directory)

    def stat(self) -> _Stat:
        if not (info := self._info()).is_file:
            raise FileNotFoundError(str(self))
        return _Stat(info.size, info.mtime_ns)

    def open(self, mode: str = "rb") -> IO[bytes]:
        # Each request is slow, so the many small reads of a header share one.
        return io.BufferedReader(self.filesystem.open_input_file(str(self.key)), 2**16)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()


Place = Path | S3Path


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed. Its `name` is relative to the folder that was listed."""

    path: Place
    name: str
    stat: _Stat

    def unchanged(self) -> Place:
        """Its path. Raises InputError if it has been written or removed since it was listed."""
        with contextlib.suppress(FileNotFoundError):
            now = self.path.stat()
            # S3 gives a time in milliseconds in a listing, and in seconds for one object.
            precision = 1 if isinstance(self.path, Path) else 10**9
            if (now.st_size, now.st_mtime_ns // precision) == (self.stat.st_size, self.stat.st_mtime_ns // precision):
                return self.path
        raise InputError(f"{self.path} has changed since this run started")


def _file(path: Place, name: str) -> File:
    found = path.stat()
    return File(path, name, _Stat(found.st_size, found.st_mtime_ns, found.st_ctime_ns))


def files_at(place: Place) -> list[File]:
    """A file itself, or those in a folder and its subfolders that are not hidden, in the same order on every system."""
    if not place.is_dir():
        if not place.is_file():
            raise InputError(f"{place} does not exist")
        return [_file(place, place.name)]
    if isinstance(place, Path):
        files = [_file(path, path.relative_to(place).as_posix()) for path in place.rglob("*") if path.is_file()]
    else:
        listed = place.filesystem.get_file_info(pyarrow.fs.FileSelector(str(place.key), recursive=True))
        named = {info.path.removeprefix(f"{place.key}/"): info for info in listed if info.is_file}
        files = [File(place / name, name, _Stat(info.size, info.mtime_ns)) for name, info in named.items()]
    shown = (file for file in files if "/." not in f"/{file.name}")
    # macOS stores accents apart from their letters, which would sort differently.
    return sorted(shown, key=lambda file: unicodedata.normalize("NFC", file.name).split("/"))


def remembered(files: Sequence[File], purpose: object, compute: Callable[[], Any]) -> Any:
    """`compute()`, or what it gave for the same `purpose` while none of the `files` has been touched. Both are JSON.

    So a large data set is read whole once, and not each time that a sweep resumes.
    """
    key = json.dumps([purpose, [(str(file.path), file.name, *file.stat) for file in files]])
    note = cache_folder() / "data" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(note.read_bytes())
    latest = max(max(file.stat.st_mtime_ns, file.stat.st_ctime_ns) for file in files) / 1e9
    time.sleep(min(max(latest + _SETTLED_SECONDS - time.time(), 0), _SETTLED_SECONDS))
    content = json.dumps(compute())
    with contextlib.suppress(OSError):  # Without a cache that can be written, it is computed each time.
        write_atomically(note, content.encode())
    return json.loads(content)
