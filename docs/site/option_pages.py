"""The reference of a spec's kinds and settings, from their classes' fields and docstrings."""

import inspect
import json

from pydantic import BaseModel

from gcs_ray.options.adaptive import Adaptive
from gcs_ray.options.descriptions import option_descriptions
from gcs_ray.options.figure import Figure
from gcs_ray.options.registry import built_in, find_kind
from gcs_ray.options.style import Style
from gcs_ray.sweep.spec.json_schema import Schema, option_schema
from gcs_ray.sweep.spec.reading import Settings
from gcs_ray.sweep.spec.tuning import Tune

KIND_PAGES = {
    "network": "A `[[networks]]` entry is a prior: a decoder G from latents to signals, or a denoiser.",
    "measurement": "A `[[measurements]]` entry says how a signal x gives the measurements b.",
    "signal": "A `[[signals]]` entry says which true signals x are to be recovered.",
    "solver": "A `[[solvers]]` entry is a method that estimates x from the measurements b.",
    "metric": "An entry of `metrics` adds a score to those [that every trial has](columns.md).",
}
TYPE_WORDS = {"integer": "integer", "number": "number", "string": "text", "boolean": "true or false", "object": "table"}
BOUND_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def values_in_words(schema: Schema) -> str:
    if "enum" in schema:
        return " or ".join(", ".join(f"`{json.dumps(choice)}`" for choice in schema["enum"]).rsplit(", ", 1))
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(values_in_words, schema["anyOf"])))
    if schema.get("type") == "array":
        return "list"
    bounds = " and ".join(
        f"{sign} {schema[word]:,}".removesuffix(".0") for word, sign in BOUND_SIGNS.items() if word in schema
    )
    return f"{TYPE_WORDS.get(schema.get('type'), '')} {bounds}".strip()


def option_lines(model: type[BaseModel]) -> dict[str, str]:
    """A list item for each option, by its name. The class's own options come before those that it inherits."""
    descriptions, lines = option_descriptions(model), {}
    for name in dict.fromkeys(name for owner in model.__mro__ for name in inspect.get_annotations(owner)):
        if field := model.model_fields.get(name):
            if name not in descriptions:
                raise SystemExit(f"The option {name!r} of {model.__name__} needs a docstring on the line after it.")
            has_default = isinstance(field.default, str | int | float)
            default = f"default `{json.dumps(field.default)}`" if has_default else "required" * field.is_required()
            facts = "; ".join(filter(None, [values_in_words(option_schema(model, name)), default]))
            lines[name] = f"- **`{name}`**{f' ({facts})' if facts else ''}. {descriptions[name]}"
    return lines


def docstring(model: type[BaseModel]) -> str:
    """Without the examples in Python, which the Python reference shows."""
    if not model.__doc__:
        raise SystemExit(f"{model.__name__} needs a docstring, which is its text in the reference.")
    return inspect.cleandoc(model.__doc__).partition("\nExamples:")[0].strip()


def kinds_page(section: str) -> list[str]:
    models = {name: find_kind(section, name, "kind") for name in built_in(section)}
    lines = {name: list(option_lines(model).values()) for name, model in models.items()}
    shared = [line for line in next(iter(lines.values())) if all(line in own for own in lines.values())]
    summaries = (f"| [`{name}`](#{name}) | {docstring(model).splitlines()[0]} |" for name, model in models.items())
    blocks = [
        f"# {section.title()}s",
        f"{KIND_PAGES[section]} [The spec](spec.md) says how entries are written and combined.",
        "\n".join(["| Kind | What it is |", "|---|---|", *summaries]),
        "Every kind has these options:",
        "\n".join(shared),
    ]
    for name, model in models.items():
        blocks += [f"## {name}", docstring(model), "\n".join(line for line in lines[name] if line not in shared)]
    return blocks


def settings_page() -> list[str]:
    blocks = ["# Settings", "These are the parts of [a spec](spec.md) other than its entries."]
    models = {"Top level": Settings, "Figures": Figure, "Style": Style, "Tune": Tune, "Adaptive": Adaptive}
    for title, model in models.items():
        lines = option_lines(model)
        if model is Figure:
            lines = {name: line for name, line in lines.items() if name not in Style.model_fields}
        blocks += [f"## {title}", docstring(model), "\n".join(lines.values())]
    return blocks
