"""A JSON Schema of the spec, with which an editor completes and checks a TOML file.

It knows each option's type and range. Rules that tie options together are checked only when the spec is read.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, PositiveInt, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gcs_ray.options.adaptive import Adaptive
from gcs_ray.options.descriptions import option_descriptions
from gcs_ray.options.entry import Entry
from gcs_ray.options.figure import Figure
from gcs_ray.options.registry import KINDS, installed_kinds
from gcs_ray.options.style import Style
from gcs_ray.storage.schema import LABELS
from gcs_ray.sweep.spec.reading import Settings
from gcs_ray.sweep.spec.tuning import Tune

Schema = dict[str, Any]
_NUMBER = {"type": "number"}
_RANGE = {
    "description": "Evenly spaced values, with the stop included.",
    "type": "object",
    "properties": {"start": _NUMBER, "stop": _NUMBER, "step": _NUMBER | {"exclusiveMinimum": 0, "default": 1}},
    "required": ["start", "stop"],
    "additionalProperties": False,
}


class _ForToml(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """TOML has no null: an option is left out instead."""
        return self.generate_inner(schema["schema"])

    def is_instance_schema(self, schema: core_schema.IsInstanceSchema) -> JsonSchemaValue:
        """A plugin's option may be any Python object, of which a schema can say nothing."""
        return {}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        """Editors read draft 7, which has another word for the items of a list of fixed length."""
        array = super().tuple_schema(schema)
        return {("items" if word == "prefixItems" else word): value for word, value in array.items()}


def _of_type(annotation: Any) -> Schema:
    # Inside a list, since pydantic takes no config for a type that could have its own.
    adapter = TypeAdapter(list[annotation], config={"arbitrary_types_allowed": True})
    return adapter.json_schema(schema_generator=_ForToml)["items"]


def option_schema(model: type[BaseModel], name: str) -> Schema:
    """The values that one option takes, when it is not an axis."""
    field = model.model_fields[name]
    return _of_type(Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation)


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _or_axis(value: Schema) -> Schema:
    """One value, a list of them, or for numbers a range."""
    types = {choice.get("type") for choice in value.get("anyOf", [value])}
    ranges = [{"$ref": "#/definitions/range"}] if types & {"integer", "number"} else []
    return {"anyOf": [value, _list_of(value) | {"minItems": 1}, *ranges]}


def _table(model: type[BaseModel], values_of: Callable[[Any, str], Schema] = option_schema) -> Schema:
    descriptions, properties = option_descriptions(model), {}
    for name, field in model.model_fields.items():
        properties[name] = values_of(model, name) | {"description": descriptions.get(name, "")}
        if isinstance(field.default, str | int | float):
            properties[name]["default"] = field.default
    return {
        "description": inspect.cleandoc(model.__doc__ or ""),
        "type": "object",
        "properties": properties,
        "required": [name for name, field in model.model_fields.items() if field.is_required()],
        "additionalProperties": False,
    }


def _entry_option(model: type[Entry], name: str) -> Schema:
    value = option_schema(model, name)
    if name == "networks":
        return {"anyOf": [value, value["items"]]}  # One label needs no list.
    # The axes of `args` lie inside its table, and a metric is one column.
    is_single = name in model.outside_identity or value.get("type") == "object" or model.section == "metric"
    return value if is_single else _or_axis(value)


def _kind(name: str, model: type[Entry]) -> Schema:
    table = _table(model, _entry_option)
    table["properties"]["kind"] = {"const": name, "description": table["description"]}
    table["required"] = [option for option in table["required"] if option != "kind"]  # The section asks for that.
    return table


def _section(section: str) -> Schema:
    """A table of any kind. Editors complete from `anyOf`, and name the option that is wrong from `if` and `then`."""
    tables = {name: {"$ref": f"#/definitions/{section}.{name}"} for name in installed_kinds(section)}
    return {
        "type": "object",
        "properties": {"kind": {"anyOf": [{"enum": list(tables)}, {"type": "string", "pattern": ":"}]}},
        "additionalProperties": True,  # The kind's own schema decides. Tombi assumes false unless it is told.
        # A metric's table that names a function is of the kind `custom` without saying so.
        "required": [] if section == "metric" else ["kind"],
        "allOf": [
            {"if": {"properties": {"kind": {"const": name}}, "required": ["kind"]}, "then": table}
            for name, table in tables.items()
        ],
        "anyOf": [*tables.values(), {"required": ["kind"]}],
    }


def spec_schema() -> Schema:
    """The schema in draft 7, with every kind that is installed, those of other packages included."""
    nested = {f"{section}s": _list_of(_section(section)) for section in LABELS} | {
        "m": _or_axis(_of_type(PositiveInt)),
        "metrics": _list_of({"anyOf": [{"type": "string"}, _section("metric")]}),
        "figures": _list_of(_table(Figure)),
        "style": _table(Style),
        "tune": _table(Tune),
        "adaptive": _table(Adaptive),
    }
    kinds = {
        f"{section}.{name}": _kind(name, model) for section in KINDS for name, model in installed_kinds(section).items()
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A gcs-ray spec",
        **_table(Settings, lambda model, name: nested.get(name) or option_schema(model, name)),
        "definitions": {"range": _RANGE, **kinds},
    }
