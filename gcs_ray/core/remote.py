"""Files on S3 that a spec names. They are read with the same settings as an output on S3."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from gcs_ray.core.errors import InputError


class NotHereError(InputError):
    """A file that this machine cannot see, and that a cluster might: it has an absolute path, or lies on S3."""


def is_uri(text: str) -> bool:
    return "://" in text


def check_uri(uri: str, what: str = "it") -> None:
    """Refuse a URI that is not S3's, or that holds a secret. The messages therefore never repeat it."""
    if not re.match("s3://[^/?]", uri):
        raise InputError(f"{what} must be a path or a URI like s3://BUCKET/NAME")
    if "@" in uri or any(re.search("key|secret|token", name, re.I) for name in parse_qs(uri.partition("?")[2])):
        raise InputError(
            f"{what} holds credentials, which would be stored for others to read; "
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY where the sweep runs"
        )


@contextmanager
def _reading(uri: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NotHereError(f"{uri} cannot be read: {error}") from None


def locate(uri: str) -> tuple[Any, Any]:
    """pyarrow's file system for a file or folder on S3, and its `FileInfo`. Raises InputError if there is none."""
    import pyarrow.fs  # It is slow to import, and most specs need none.

    from gcs_ray.core.output import escaped_uri

    check_uri(uri)
    with _reading(uri):
        filesystem, path = pyarrow.fs.FileSystem.from_uri(escaped_uri(uri))
        found = filesystem.get_file_info(path.rstrip("/"))
    if found.type == pyarrow.fs.FileType.NotFound:
        raise InputError(f"{uri} does not exist")
    return filesystem, found


@cache
def _downloads() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gcs-downloads-")


def with_companions(path: str) -> list[str]:
    """The files that one name stands for: BART keeps an array in two."""
    stem, _, suffix = path.rpartition(".")
    return [f"{stem}.cfl", f"{stem}.hdr"] if suffix in ("cfl", "hdr") else [path]


def download(uri: str) -> Path:
    """A copy of a file or folder on S3, under the same name. It lasts as long as the process."""
    import pyarrow.fs

    filesystem, found = locate(uri)
    copy = Path(tempfile.mkdtemp(dir=_downloads().name), found.base_name)
    with _reading(uri):
        if found.is_file:
            names = with_companions(found.path)
        else:
            listed = filesystem.get_file_info(pyarrow.fs.FileSelector(found.path, recursive=True))
            names = [one.path for one in listed if one.is_file and ".." not in one.path.split("/")]
        for name in names:
            target = copy.parent / Path(name).relative_to(Path(found.path).parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            pyarrow.fs.copy_files(name, str(target), source_filesystem=filesystem)
    return copy
