"""A user's function as a law, and the values of it that an output keeps.

A run evaluates the functions of its spec, and stores what they returned. So an output is drawn again without running
any code that it names, also on another machine, or if the function lived in a notebook.
"""

import json
import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

import pandas as pd

from gcs_analysis.data.axes import section_of
from gcs_ray.options.laws import Cell, columns_taken, law_name
from gcs_ray.runtime.errors import InputError

Function = Callable[..., Any]


def _as_given(column: str, value: Any) -> Any:
    """A frame has an option's booleans and lists as text, and its whole numbers as floats if any are missing."""
    if not (section_of(column) and "_" in column):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    try:
        return json.loads(value) if value in ("true", "false") or str(value).startswith("[") else value
    except ValueError:
        return value


def each_cell(cells: pd.DataFrame) -> list[Cell]:
    records = cells.to_dict("records")
    return [{name: _as_given(name, value) for name, value in one.items() if not pd.isna(value)} for one in records]


def _number(function: Function, arguments: Mapping[str, Any]) -> float:
    try:
        return math.nan if (value := function(**arguments)) is None else float(value)
    except Exception as error:
        call = f"{law_name(function)}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
        raise InputError(f"the law {call} did not give a number. {type(error).__name__}: {error}") from error


def _key(arguments: Mapping[str, Any]) -> str:
    return json.dumps(arguments, default=str)


def _calls(function: Function, cells: pd.DataFrame) -> list[dict[str, Any]]:
    columns = columns_taken(function, cells.columns)
    return [{name: cell.get(name) for name in columns} for cell in each_cell(cells)]


def values_of(function: Function, cells: pd.DataFrame) -> list[float]:
    return [_number(function, call) for call in _calls(function, cells)]


def record_of(function: Function, cells: pd.DataFrame) -> dict[str, Any]:
    """The `columns` that the function takes, and its finite `values` by their arguments."""
    calls = {_key(call): call for call in _calls(function, cells)}
    values = {key: value for key, call in calls.items() if math.isfinite(value := _number(function, call))}
    return {"columns": columns_taken(function, cells.columns), "values": values}


class StoredLaw:
    """Stands for a user's function, from the records that some outputs have of it. Elsewhere it has no value."""

    def __init__(self, name: str, records: Sequence[Mapping[str, Any]]) -> None:
        columns = records[0]["columns"] if records else []
        self.__name__ = name
        self.__signature__ = Signature([Parameter(column, Parameter.KEYWORD_ONLY) for column in columns])
        self._values = ChainMap[str, float](*(record["values"] for record in records))

    def __call__(self, **arguments: Any) -> float | None:
        return self._values.get(_key(arguments))
