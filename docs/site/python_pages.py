"""The Python reference, from the signatures and docstrings of all that the public modules export.

The committed pages only list the names. The site has them in full.
"""

import inspect
from collections.abc import Iterator
from importlib import import_module

import griffe
from pydantic import BaseModel

from gcs_ray.options.descriptions import option_descriptions, source_of

PYTHON_PAGES = {
    "python": "gcs_ray",
    "python-analysis": "gcs_analysis",
    "python-jobs": "gcs_jobs",
    "python-operators": "gcs_ray.operators",
    "python-diagnostics": "gcs_ray.diagnostics",
    "python-testing": "gcs_ray.testing",
}
PLAIN_INTRODUCTION = (
    "`help()` and your editor show each name's arguments, meaning and examples. So does this page in "
    "[the manual's site](../index.md#build-the-site)."
)
FULL_INTRODUCTION = (
    "The examples are run by the tests. Those that name `runs/digits` need `gcs-ray run digits` first. B is the "
    "number of signals in a batch; the [glossary](glossary.md) has the other letters."
)
WIDTH = 100


def signature(function: griffe.Function, name: str) -> str:
    parameters, is_keyword_only = [], False
    for parameter in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind is griffe.ParameterKind.keyword_only and not is_keyword_only:
            parameters.append("*")
        is_keyword_only = stars == "*" or parameter.kind is griffe.ParameterKind.keyword_only
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        if parameter.annotation:  # Only self and cls have none.
            parameters.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
    returns = "" if function.name == "__init__" else f" -> {function.returns}"
    text = f"{name}({', '.join(parameters)}){returns}"
    if len(text) > WIDTH:
        text = "\n".join([f"{name}(", *(f"    {parameter}," for parameter in parameters), f"){returns}"])
    return f"```text\n{text}\n```"


def list_item(name: object, text: str) -> str:
    return f"- **`{name}`.** {' '.join(text.split())}"


def docstring_blocks(written: griffe.Object) -> Iterator[str]:
    """Google's sections, as Markdown."""
    options = {"returns_multiple_items": False, "warnings": False}
    for section in written.docstring.parse("google", **options) if written.docstring else ():
        match section.kind.value:
            case "text":
                yield section.value
            case "parameters" | "attributes":
                yield "Arguments:" if section.kind.value == "parameters" else "Attributes:"
                yield "\n".join(list_item(item.name, item.description) for item in section.value)
            case "returns" | "yields":
                # griffe takes a word before a colon for the result's name.
                text = ": ".join(filter(None, [section.value[0].name, section.value[0].description]))
                yield f"**{section.kind.value.title()}:** {text}"
            case "raises":
                yield from (f"**Raises `{item.annotation}`:** {item.description}" for item in section.value)
            case "examples":
                yield from (text if kind.value == "text" else f"```pycon\n{text}\n```" for kind, text in section.value)
            case _:
                raise SystemExit(
                    f"The docstring of {written.name} has a section {section.title!r}, which is not known."
                )


def class_blocks(public: type, written: griffe.Class) -> Iterator[str]:
    if "__init__" in written.functions:
        yield signature(written.functions["__init__"], written.name)
    yield from docstring_blocks(written)
    attributes = {name: member.docstring.value for name, member in written.attributes.items() if member.docstring}
    if issubclass(public, BaseModel):
        attributes = option_descriptions(public) | attributes
    if items := [list_item(name, text) for name, text in attributes.items() if not name.startswith("_")]:
        yield from ("Fields and properties:", "\n".join(items))
    for name, method in written.functions.items():
        if method.docstring and (name in ("__call__", "__matmul__") or not name.startswith("_")):
            yield from (f"### {written.name}.{name}", signature(method, name), *docstring_blocks(method))


def python_page(page: str, in_full: bool) -> list[str]:
    module = import_module(PYTHON_PAGES[page])
    exported = {name: getattr(module, name) for name in module.__all__}
    # Functions come first, so a function keeps the plain anchor beside a class of the same name.
    names = sorted(filter(lambda name: callable(exported[name]), exported), key=lambda name: (name[0].isupper(), name))
    index, body, anchors = [], [], set()
    for name in names:
        written = source_of(exported[name])
        heading = f"{name} (class)" if name.lower() in anchors else name
        anchors.add(anchor := heading.lower().replace(" (class)", "-class"))
        shown = f"[`{name}`](#{anchor})" if in_full else f"`{name}`"
        index.append(f"- {shown}: {written.docstring.lines[0]}")
        if inspect.isclass(exported[name]):
            body += [f"## {heading}", *class_blocks(exported[name], written)]
        else:
            body += [f"## {heading}", signature(written, f"{module.__name__}.{name}"), *docstring_blocks(written)]
    others = ", ".join(f"[`{name}`]({other}.md)" for other, name in PYTHON_PAGES.items() if other != page)
    introduction, body = (FULL_INTRODUCTION, body) if in_full else (PLAIN_INTRODUCTION, [])
    return [f"# {module.__name__}", introduction, f"The other modules are {others}.", "\n".join(index), *body]
