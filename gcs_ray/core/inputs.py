"""The files and live objects that a spec names. The driver reads each once, and it travels inside its entry.

A live object is one that the user's Python holds, such as a module or an array. An option that takes a file or a live
object has a type from here, `array_inputs.py` or `code_inputs.py`, and its value is an `Input`.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from gcs_ray.core.errors import InputError, suggest
from gcs_ray.data import diffusers_model
from gcs_ray.data.diffusers_model import require_diffusers
from gcs_ray.data.header import read_header
from gcs_ray.shipped import PRETRAINED, pretrained_path
from gcs_ray.usercode.bundle import Code
from gcs_ray.usercode.files import bytes_digest
from gcs_ray.usercode.live import Live


@dataclass(frozen=True, eq=False)
class Input:
    """A file or live object that an entry depends on.

    Attributes:
        reference: Text that finds it from any folder. For a live object, a description in angle brackets.
        path: Its file. Shipped files and live objects have none.
        digest: A hash of its content, which stands for it in the entry's identity.
        value: bytes, an array, or a `Code` or `Live`, whose `load()` gives the object.
        format_1_name: What results of format 1 recorded in place of the digest, if that was something else.
        unreadable: The parts of a live object that the digest could not take in.
    """

    reference: str
    path: Path | None
    digest: str
    value: Any = field(repr=False)
    format_1_name: str = ""
    unreadable: tuple[str, ...] = ()

    @property
    def is_live(self) -> bool:
        return self.reference.startswith("<")

    @property
    def is_code(self) -> bool:
        return isinstance(self.value, Code | Live)

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        return len(self.value) if isinstance(self.value, bytes) else int(getattr(self.value, "nbytes", 0))


@dataclass
class Reader:
    """Resolves paths against the spec's folder, and reads nothing twice."""

    folder: Path
    read: dict[object, tuple[object, Any]] = field(default_factory=dict)

    def path(self, text: str) -> Path:
        """The absolute path of a file or folder that the spec names. Raises InputError if it does not exist."""
        path = (self.folder / Path(text.replace("\\", "/")).expanduser()).absolute()
        if not path.exists():
            siblings = [sibling.name for sibling in path.parent.glob("*")]
            hint = suggest(path.name, siblings).partition("Valid:")[0]
            raise InputError(f"{path} does not exist. {hint}".strip())
        return path

    def once(self, load: Callable[["Reader", Any], Any], given: object) -> Any:
        """`load(self, given)`, or the earlier result for the same text or the very same object."""
        key = load, given if isinstance(given, str) else id(given)
        if key not in self.read:
            # `given` is stored too, since Python may reuse the id of an object that has been freed.
            self.read[key] = given, load(self, given)
        return self.read[key][1]


def map_inputs(value: Any, change: Callable[[Input], Any]) -> Any:
    """A copy of `value` in which each Input, however deep in tables and lists, is replaced by `change` of it."""
    if isinstance(value, Input):
        return change(value)
    if isinstance(value, Mapping):
        return {name: map_inputs(inner, change) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_inputs(inner, change) for inner in value)
    return value


def text_of(given: object, alternative: str = "") -> str:
    if not isinstance(given, str):
        raise InputError(f"it must be text in quotes{alternative}")
    return given


def of_bytes(reference: str, path: Path, shipped: bool = False, format_1_name: str = "") -> Input:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    return Input(reference, None if shipped else path, bytes_digest(content), content, format_1_name)


def _file_input(reader: Reader, given: object) -> Input:
    path = reader.path(text_of(given))
    return of_bytes(str(path), path)


def _vae_input(reader: Reader, given: object) -> Input:
    """The name of a shipped network, or a file from `gcs-ray train`."""
    text = text_of(given, '; for a module that you hold, use kind = "module"')
    if text in PRETRAINED:
        return of_bytes(text, pretrained_path(text), shipped=True)
    if not Path(text).suffix and not (reader.folder / text).exists():
        raise InputError(f"it is neither a shipped network nor a file. {suggest(text, PRETRAINED)}")
    found = _file_input(reader, text)
    read_header(found.value, found.reference)
    return found


def _diffusers_input(reader: Reader, given: object) -> Input:
    """A folder, a name on the hub, or the archive that stands for either in a job."""
    text = text_of(given)
    require_diffusers()
    on_hub = None if (reader.folder / text).exists() else diffusers_model.HUB_NAME.fullmatch(text)
    if on_hub:
        folder, commit = diffusers_model.download(*on_hub.groups())
        name = text.partition("@")[0]
        reference, path = f"{name}@{commit}", folder / Path(name).name
    elif (folder := reader.path(text)).is_dir():
        reference, path = str(folder), folder
    else:
        archive = _file_input(reader, text)
        diffusers_model.configuration(archive.value)  # This refuses any other file.
        return archive
    content = diffusers_model.pack(folder)
    return Input(reference, path, bytes_digest(content), content)


def read_by(load: Callable[[Reader, Any], Any], written_as: object = str) -> PlainValidator:
    """The validator of an option that `load` reads. `written_as` is its type in a TOML file, for the JSON Schema."""

    def validate(given: object, info: ValidationInfo) -> Any:
        reader: Reader = info.context or Reader(Path.cwd())
        return reader.once(load, os.fspath(given) if isinstance(given, os.PathLike) else given)

    return PlainValidator(validate, json_schema_input_type=written_as)


WeightsInput = Annotated[Input, read_by(_file_input)]
VaeInput = Annotated[Input, read_by(_vae_input)]
DiffusersInput = Annotated[Input, read_by(_diffusers_input)]
