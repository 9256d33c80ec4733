"""The files that a user's code is given, or opens for itself while it is built."""

import hashlib
import os
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any

from gcs_ray.core.files import write_atomically
from gcs_ray.core.overrides import attribute

# These open files in compiled code, which Python's audit events do not see.
_NATIVE_READERS = (
    ("safetensors", "safe_open"),
    ("safetensors.numpy", "safe_open"),
    ("safetensors.torch", "safe_open"),
    ("h5py:File", "__init__"),
)
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/sys", "/usr/lib", "/usr/local/lib", "/usr/share", "/var/cache")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "MPLCONFIGDIR", "NUMBA_CACHE_DIR")
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".nbi", ".nbc")
# For each watch that is open: every path opened so far, and whether it was ever opened for writing.
_watches: list[dict[str, bool]] = []


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def file_digest(path: Path) -> str:
    """The `bytes_digest` of a file's content, or an empty string if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
    except OSError:
        return ""


@cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gcs-inputs-")


def local_path(path: Path, content: bytes) -> Path:
    """A path on this machine to a file with this content.

    It is `path` itself if that holds the content. Otherwise it is a copy of the same name, which lasts as long as the
    process.
    """
    digest = bytes_digest(content)
    if file_digest(path) != digest:
        path = Path(_private_folder().name, digest, path.name)
        if not path.exists():
            write_atomically(path, content)
    return path


def note_opened(paths: Iterable[object], for_writing: bool = False) -> None:
    """Tell every open `watching` block that these were opened. Values that are not paths are ignored."""
    for path in paths:
        if isinstance(path, str | bytes | os.PathLike):
            place = os.path.abspath(os.fsdecode(path))  # noqa: PTH100 (pathlib's keeps "..")
            for opened in _watches:
                opened[place] = opened.get(place, False) or for_writing


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _watches and event == "open":
        note_opened(arguments[:1], for_writing=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))


@cache
def _listen() -> None:
    """Install the audit hook. It cannot be removed, so this is done once in a process."""
    sys.addaudithook(_on_audit_event)


def _reporting(reader: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap one of the `_NATIVE_READERS`, so that the paths it is given are noted."""

    @wraps(reader, updated=())
    def read(*arguments: Any, **options: Any) -> Any:
        note_opened([*arguments, *options.values()])
        return reader(*arguments, **options)

    return read


def _is_users_data(path: Path) -> bool:
    """Whether it is a data file that belongs to neither the system, a library, nor a library's cache of downloads."""
    home = Path.home()
    foreign: list[str | Path] = [*_SYSTEM, *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
    foreign += [Path(prefix, part) for prefix in (sys.prefix, sys.base_prefix) for part in ("bin", "lib", "share")]
    # Importing torch formats a stack trace, which opens the running script.
    foreign += [Path(__file__).parents[1], Path(sys.argv[0]).absolute()]
    return (
        path.suffix not in _CODE_SUFFIXES
        and not any(path.is_relative_to(folder) for folder in foreign)
        and not any(path.is_relative_to(home / hidden) for hidden in (".cache", ".config", ".local"))
        and not any(part == "site-packages" or part.endswith((".dist-info", ".egg-info")) for part in path.parts)
        and path.is_file()
    )


@contextmanager
def watching() -> Iterator[dict[Path, str]]:
    """Find out which of the user's data files a block of code reads.

    The dictionary is filled when the block ends, with the digest of each file that it read and did not write.
    """
    _listen()
    found: dict[Path, str] = {}
    opened: dict[str, bool] = {}
    with ExitStack() as stack:
        # A submodule is patched only if it is imported already, since importing safetensors.torch would load torch.
        # If the block imports it, it picks up the patched `safetensors.safe_open`.
        places = [(owner, name) for owner, name in _NATIVE_READERS if owner in sys.modules or "." not in owner]
        for owner, name in [(pkgutil.resolve_name(owner), name) for owner, name in places]:
            stack.enter_context(attribute(owner, name, _reporting(getattr(owner, name))))
        _watches.append(opened)
        stack.callback(_watches.pop)
        yield found
    read = (Path(place) for place, was_written in opened.items() if not was_written)
    found |= {path: file_digest(path) for path in read if _is_users_data(path)}
