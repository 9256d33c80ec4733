"""From a table of options to a checked record, with messages that name the field, the value and the nearest choice."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gcs_ray.runtime.errors import InputError, option, suggest

Record = TypeVar("Record", bound=BaseModel)


def _shown(value: object) -> str:
    if not isinstance(value, str | int | float | list | tuple | dict | None):
        return f"<{type(value).__name__}>"
    text = repr(list(value) if isinstance(value, tuple) else value)
    return text if len(text) < 120 else f"{text[:117]}..."


def _explain(problem: Mapping[str, Any], model: type[BaseModel], where: str, spell: Callable[[str], str]) -> str:
    if not problem["loc"]:
        return f"{where.rstrip('.')}: {problem['ctx']['error']}".removeprefix(": ")
    field = f"{where}{spell(str(problem['loc'][0]))}"
    stated = f"{field}{' ' if field.startswith('--') else ' = '}{_shown(problem['input'])}"
    match problem["type"]:
        case "missing":
            return f"{field} is missing"
        case "extra_forbidden":
            return f"{stated} is not an option. {suggest(problem['loc'][0], map(spell, model.model_fields))}"
        case "literal_error":
            choices = re.findall("'(.*?)'", problem["ctx"]["expected"])
            return f"{stated} is not known. {suggest(problem['input'], choices)}"
        case "value_error":
            return f"{stated}: {problem['ctx']['error']}"
        case "int_type" | "float_type" | "bool_type" if isinstance(problem["input"], str):
            wanted = {"int_type": "a whole number", "float_type": "a number", "bool_type": "true or false"}
            return f"{stated}: it should be {wanted[problem['type']]}, without quotes"
    return f"{stated}: {re.sub('^(Input|String)', 'it', problem['msg']).replace('tuple', 'list')}"


def parse(
    model: type[Record], table: object, where: str = "", context: object = None, spell: Callable[[str], str] = option
) -> Record:
    """Check a `table` of options against a pydantic `model`, or raise InputError with a line for each problem.

    A message names a field as `where` followed by `spell(name)`, as in "solvers[0].restarts". `context` is passed to
    the model's validators.
    """
    if not isinstance(table, Mapping):
        raise InputError(f"{where.rstrip('.')} = {_shown(table)} must be a table")
    try:
        return model.model_validate(table, context=context)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        messages = dict.fromkeys(_explain(problem, model, where, spell) for problem in problems)
        raise InputError("\n".join(messages)) from None
