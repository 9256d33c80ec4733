"""The files and live objects that a spec names. The driver reads each once, and it travels inside its entry.

A live object is one that the user's Python holds, such as a module or an array. An option that takes a file or a live
object has one of the types at the end of this file, and its value is an `Input`.
"""

import datetime
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, ValidationInfo

from gcs_ray.core.errors import InputError, suggest
from gcs_ray.data import diffusers_model
from gcs_ray.data.arrays import as_array, read_array, split_key
from gcs_ray.data.diffusers_model import require_diffusers
from gcs_ray.data.header import read_header
from gcs_ray.data.mnist import TRAINING_FILE, mnist_file_in
from gcs_ray.data.signals import as_signals, read_signals
from gcs_ray.shipped import MNIST_TEST_IMAGES, PRETRAINED, pretrained_path
from gcs_ray.usercode.bundle import Code, bundle
from gcs_ray.usercode.files import bytes_digest, local_path
from gcs_ray.usercode.live import Live

MNIST_TEST = "mnist-test"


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


def keyword_arguments(args: Mapping[str, Any] | None) -> dict[str, Any]:
    """`args` as the user's code gets them: with a path for each file, and each live object as it was given."""

    def as_given(found: Input) -> Any:
        return found.value.load() if found.path is None else str(local_path(found.path, found.value))

    arguments: dict[str, Any] = map_inputs(args or {}, as_given)
    return arguments


def _text(given: object, alternative: str = "") -> str:
    if not isinstance(given, str):
        raise InputError(f"it must be text in quotes{alternative}")
    return given


def _of_bytes(reference: str, path: Path, shipped: bool = False, format_1_name: str = "") -> Input:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    return Input(reference, None if shipped else path, bytes_digest(content), content, format_1_name)


def _of_array(reference: str, path: Path | None, array: np.ndarray) -> Input:
    """The digest is of the values, so the same array is the same input however it was saved or given."""
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.ravel().data)
    return Input(reference, path, digest.hexdigest()[:20], array)


def _of_live(live: Live) -> Input:
    return Input(f"<{live.name}>", None, live.digest[:20], live, unreadable=live.unreadable)


def _file_input(reader: Reader, given: object) -> Input:
    path = reader.path(_text(given))
    return _of_bytes(str(path), path)


def _vae_input(reader: Reader, given: object) -> Input:
    """The name of a shipped network, or a file from `gcs-ray train`."""
    text = _text(given, '; for a module that you hold, use kind = "module"')
    if text in PRETRAINED:
        return _of_bytes(text, pretrained_path(text), shipped=True)
    if not Path(text).suffix and not (reader.folder / text).exists():
        raise InputError(f"it is neither a shipped network nor a file. {suggest(text, PRETRAINED)}")
    found = _file_input(reader, text)
    read_header(found.value, found.reference)
    return found


def _array_or_file(
    reader: Reader, given: object, read: Callable[[Path, str | None], Any], convert: Callable[[Any], np.ndarray]
) -> Input:
    """An array, which goes through `convert`; or a file, through `read`. file.npz:name picks one array of several."""
    if hasattr(given, "__array__"):
        array = convert(given)
        return _of_array(f"<array of shape {list(array.shape)}>", None, array)
    file, key = split_key(_text(given, ", or an array"))
    path = reader.path(file)
    return _of_array(f"{path}:{key}" if key else str(path), path, read(path, key))


def array_input(reader: Reader, given: object) -> Input:
    return _array_or_file(reader, given, read_array, as_array)


def _signals_input(reader: Reader, given: object) -> Input:
    if isinstance(given, str) and given == MNIST_TEST:
        return _of_array(given, None, read_signals(MNIST_TEST_IMAGES))
    return _array_or_file(reader, given, read_signals, as_signals)


def _training_input(reader: Reader, given: object) -> Input:
    """Signals to fit a prior to. An MNIST folder gives its training images, if it has them."""
    if isinstance(given, str) and given != MNIST_TEST:
        path = reader.path(split_key(given)[0])
        if path.is_dir() and (training_file := mnist_file_in(path, TRAINING_FILE)):
            given = str(training_file)
    found: Input = reader.once(_signals_input, given)
    return found


def _diffusers_input(reader: Reader, given: object) -> Input:
    """A folder, a name on the hub, or the archive that stands for either in a job."""
    text = _text(given)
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


def code_input(reader: Reader, given: object) -> Input:
    """A function or class: the object itself, or a name such as "models.py:Generator"."""
    if callable(given):
        return _of_live(Live(given))
    text = _text(given, ", or a function")
    code = bundle(text, reader.folder)
    target, _, name = text.rpartition(":")
    reference = f"{reader.path(target.strip())}:{name}" if target.strip().endswith(".py") else text
    return Input(reference, reader.folder, code.digest[:20], code, code.text_digest[:20])


def _module_input(reader: Reader, given: object) -> Input:
    if not callable(given):
        raise InputError('it must be a torch.nn.Module that Python holds; name a file as factory = "models.py:NAME"')
    return _of_live(Live(given, ignore_mode=True))


def _argument(reader: Reader, given: Any) -> Any:
    """One value in `args`, with an Input in place of each file and each object that TOML could not hold."""
    if isinstance(given, dict) and all(isinstance(name, str) for name in given):
        return {name: _argument(reader, value) for name, value in given.items()}
    if type(given) in (list, tuple):
        return type(given)(_argument(reader, value) for value in given)
    if isinstance(given, str | os.PathLike):
        return reader.once(_file_or_text, os.fspath(given))
    if isinstance(given, np.generic):
        return given.item()
    is_plain = isinstance(given, int | float | datetime.date | datetime.time | None)
    return given if is_plain else reader.once(lambda _, value: _of_live(Live(value)), given)


def _file_or_text(reader: Reader, text: str) -> Input | str:
    """The file that `text` names, if there is one, or else the text. A bare word such as "relu" is never a file."""
    if {".", "/"} & set(text):
        for folder in (reader.folder, Path.cwd()):
            path = Path(folder, os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for an unknown ~name)
            if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises for text that is too long for a name)
                return _of_bytes(str(path.absolute()), path.absolute(), format_1_name=text)
    return text


def _arguments(reader: Reader, given: object) -> dict[str, Any]:
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise InputError("it must be a table of keyword arguments")
    return {name: _argument(reader, value) for name, value in given.items()}


def read_by(load: Callable[[Reader, Any], Any], written_as: object = str) -> PlainValidator:
    """The validator of an option that `load` reads. `written_as` is its type in a TOML file, for the JSON Schema."""

    def validate(given: object, info: ValidationInfo) -> Any:
        reader: Reader = info.context or Reader(Path.cwd())
        return reader.once(load, os.fspath(given) if isinstance(given, os.PathLike) else given)

    return PlainValidator(validate, json_schema_input_type=written_as)


WeightsInput = Annotated[Input, read_by(_file_input)]
VaeInput = Annotated[Input, read_by(_vae_input)]
ArrayInput = Annotated[Input, read_by(array_input)]
SignalsInput = Annotated[Input, read_by(_signals_input)]
TrainingInput = Annotated[Input, read_by(_training_input)]
DiffusersInput = Annotated[Input, read_by(_diffusers_input)]
CodeInput = Annotated[Input, read_by(code_input)]
ModuleInput = Annotated[Input, read_by(_module_input)]
Arguments = Annotated[dict[str, Any], read_by(_arguments, dict[str, Any])]
