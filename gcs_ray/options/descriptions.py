"""What each option of a spec means, which is the docstring on the line after its field."""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path

import griffe
from pydantic import BaseModel


@cache
def _parsed(file: str) -> griffe.Module:
    path = Path(file)
    return griffe.visit(path.stem, path, path.read_text(encoding="utf-8"))


def source_of(definition: type | Callable[..., object]) -> griffe.Object | None:
    """A class or function as it is written. None for one that is not at the top level of its file."""
    return _parsed(inspect.getfile(inspect.unwrap(definition))).members.get(definition.__name__)  # type: ignore[return-value]


def option_descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The text of each option that has one. A field that is declared again without a text keeps its parent's.

    pydantic can read these itself, but only as each class is defined, which would slow the start of every command.
    """
    descriptions = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        written = source_of(owner)
        for name, attribute in written.attributes.items() if written else ():
            if name in model.model_fields and attribute.docstring:
                descriptions[name] = " ".join(attribute.docstring.value.split())
    return descriptions
