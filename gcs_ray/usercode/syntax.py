"""Python source without what cannot change its results: comments, docstrings and layout."""

import ast
from typing import Any


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _outline(node: Any) -> Any:
    if isinstance(node, list):
        return [_outline(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    # Empty fields are left out because new versions of Python add such fields, as 3.12 added `type_params`.
    fields = {name: _outline(value) for name, value in ast.iter_fields(node)}
    return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]


def meaning_of(source: str) -> Any:
    """The syntax tree as JSON values."""
    return _outline(ast.parse(source))
