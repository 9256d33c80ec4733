"""Names of files that may lie elsewhere: on S3, or on a disk that only a cluster sees."""

import re
from urllib.parse import parse_qs

from gcs_ray.runtime.errors import InputError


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


def with_companions(path: str) -> list[str]:
    """The files that one name stands for: BART keeps an array in two."""
    stem, _, suffix = path.rpartition(".")
    return [f"{stem}.cfl", f"{stem}.hdr"] if suffix in ("cfl", "hdr") else [path]
