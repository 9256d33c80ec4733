"""A digest of a function or class in source files: of its own statement, and of those that it can reach.

Nothing is run, so the digest is the same under any Python and on any machine. Comments, docstrings, type hints and
layout are no part of it, nor are the other functions of a file.
"""

import ast
import symtable
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from gcs_ray.storage.identity import digest_of

# A dotted name, such as ("torch", "linalg", "norm").
_Dotted = tuple[str, ...]
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_NEVER_TRUE = ("__name__ == '__main__'", "'__main__' == __name__", "TYPE_CHECKING", "typing.TYPE_CHECKING")
# Code that uses one of these may reach anything in its file without naming it.
_REFLECTION = {"globals", "eval", "exec"}


def never_runs(node: ast.AST) -> bool:
    """Whether it is an `if` whose body does not run when the file is imported."""
    return isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE


def _running(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in statements:
        yield from node.orelse if isinstance(node, ast.If) and never_runs(node) else [node]


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _without_type_hints(tree: ast.Module) -> ast.Module:
    """Only a decorator would act on a function's hints. Those of a class's fields stay, since dataclasses read them."""
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef) and not function.decorator_list:
            function.returns = None
            for parameter in (node for node in ast.walk(function.args) if isinstance(node, ast.arg)):
                parameter.annotation = None
    return tree


def outline(node: Any) -> Any:
    """A syntax tree as JSON values."""
    if isinstance(node, list):
        return [outline(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    # Empty fields are left out because new versions of Python add such fields, as 3.12 added `type_params`.
    fields = {name: outline(value) for name, value in ast.iter_fields(node)}
    return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]


def _dotted_names(node: ast.AST) -> Iterator[_Dotted]:
    """Each name in the tree, with the attributes that follow it."""
    attributes: _Dotted = ()
    while isinstance(node, ast.Attribute):
        attributes, node = (node.attr, *attributes), node.value
    if isinstance(node, ast.Name):
        yield node.id, *attributes
    for child in ast.iter_child_nodes(node):
        yield from _dotted_names(child)


def _outer_names(scope: symtable.SymbolTable) -> set[str]:
    """The names in a scope, and in those inside it, that are not merely a function's own variables."""
    is_function = isinstance(scope, symtable.Function)
    names = {one.get_name() for one in scope.get_symbols() if not is_function or one.is_global() or one.is_imported()}
    return names.union(*map(_outer_names, scope.get_children()))


def _names_bound(statement: ast.stmt) -> list[str]:
    """The names that a statement defines; none if it may do more than that, as a call or a loop may."""
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    targets = [statement.target] if isinstance(statement, ast.AnnAssign | ast.AugAssign) else targets
    parts = [part for target in targets for part in (target.elts if isinstance(target, ast.Tuple) else [target])]
    names = [part.id for part in parts if isinstance(part, ast.Name)]
    return names if len(names) == len(parts) else []


class _File:
    """One module's top-level statements, and what each name that it imports stands for."""

    def __init__(self, place: str, text: str) -> None:
        self._package = tuple(place.split("/")[:-1])
        body = list(_running(_without_type_hints(ast.parse(text)).body))
        self.statements = [node for node in body if not isinstance(node, ast.Import | ast.ImportFrom)]
        self.imported: dict[str, set[_Dotted]] = defaultdict(set)
        for node in body:
            for name, meaning, _ in self.imports(node):
                self.imported[name].add(meaning)
        self.run_on_import = [run for node in body if node not in self.statements for *_, run in self.imports(node)]

    def imports(self, statement: ast.stmt) -> Iterator[tuple[str, _Dotted, _Dotted]]:
        """For each import in a statement: the name that it binds, what that stands for, and what it imports."""
        for node in ast.walk(statement):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                dotted = tuple(alias.name.split("."))
                if isinstance(node, ast.ImportFrom):
                    base = self._package[: len(self._package) - node.level + 1] if node.level else ()
                    dotted = (*base, *filter(None, (node.module or "").split(".")), *dotted)
                    yield alias.asname or alias.name, dotted, dotted
                else:
                    yield alias.asname or dotted[0], dotted if alias.asname else dotted[:1], dotted


class _Reach:
    """Follows names through source files. `kept` has the statements that were reached, and what their imports mean."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = {module_of(place): (place, text) for place, text in sources.items()}
        self._files: dict[_Dotted, _File] = {}
        self._followed: set[_Dotted] = set()
        self.kept: dict[_Dotted, dict[int, object]] = defaultdict(dict)

    def _import(self, dotted: _Dotted) -> list[_Dotted]:
        """The modules along a dotted name. Whatever one does on import, other than define names, is kept."""
        modules = [dotted[:end] for end in range(1, len(dotted) + 1) if dotted[:end] in self._sources]
        for module in (module for module in modules if module not in self._files):
            file = self._files[module] = _File(*self._sources[module])
            for other in file.run_on_import:
                self._import(other)
            for statement in file.statements:
                if not _names_bound(statement) or self._may_be_registered(file, statement):
                    self._keep(module, statement)
        return modules

    def _may_be_registered(self, file: _File, statement: ast.stmt) -> bool:
        """Whether it has a decorator of the user's own that may enter it in a table, from which others can call it."""
        own_packages = {module[0] for module in self._sources}
        for name, *attributes in (n for one in getattr(statement, "decorator_list", ()) for n in _dotted_names(one)):
            if any(meaning[0] in own_packages for meaning in file.imported.get(name, ())):
                return True
            variables = {n for one in file.statements if not isinstance(one, _DEFINITIONS) for n in _names_bound(one)}
            for decorator in (one for one in file.statements if name in _names_bound(one)):
                if attributes or variables & {used for used, *_ in _dotted_names(decorator)}:
                    return True
        return False

    def _keep(self, module: _Dotted, statement: ast.stmt) -> None:
        file = self._files[module]
        if (position := file.statements.index(statement)) in self.kept[module] or _does_nothing(statement):
            return
        outer = _outer_names(symtable.symtable(ast.unparse(statement), "", "exec"))
        meanings = sorted((name, sorted(file.imported[name])) for name in outer & file.imported.keys())
        self.kept[module][position] = outline(statement), meanings
        for *_, imported in file.imports(statement):
            self._import(imported)
        for dotted in _dotted_names(statement):
            if dotted[0] in outer:
                self._follow_in(module, dotted)
            if dotted[0] in _REFLECTION or dotted[-1] == "__subclasses__" or dotted[:2] == ("sys", "modules"):
                self.follow(module)

    def _follow_in(self, module: _Dotted, dotted: _Dotted) -> None:
        """Keep what a name means inside one module."""
        file = self._files[module]
        for statement in file.statements:
            if dotted[0] in _names_bound(statement):
                self._keep(module, statement)
        for meaning in file.imported.get(dotted[0], ()):
            self.follow((*meaning, *dotted[1:]))
        for meaning in file.imported.get("*", ()):
            self.follow((*meaning[:-1], *dotted))

    def follow(self, dotted: _Dotted) -> None:
        """Keep what a full dotted name stands for. Of a module that is used as a whole, that is everything."""
        # A name that a package imports from its own module of that name would otherwise grow for ever.
        if (dotted := dotted[:12]) in self._followed:
            return
        self._followed.add(dotted)
        for module in self._import(dotted):
            if module != dotted:
                self._follow_in(module, dotted[len(module) :])
        for module in [module for module in self._sources if module[: len(dotted)] == dotted]:
            self._import(module)
            file = self._files[module]
            for name in {*file.imported, *(name for one in file.statements for name in _names_bound(one))}:
                self._follow_in(module, (name,))


def module_of(place: str) -> _Dotted:
    """The dotted name of the module in a file, given by its relative path."""
    return tuple(place.removesuffix(".py").removesuffix("/__init__").split("/"))


def source_digest(sources: Mapping[str, str], module: _Dotted, name: str) -> str:
    """The digest of `name` in a `module`. `sources` has the text of each file, by its relative path."""
    reach = _Reach(sources)
    reach.follow((*module, *name.split(".")))
    files = [[kept[position] for position in sorted(kept)] for kept in reach.kept.values() if kept]
    return f"src-{digest_of([name if sources else [module, name], sorted(map(digest_of, files))])}"
