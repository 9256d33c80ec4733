"""A digest of what a live Python object holds: a module's weights and layers, a function's code and all that it uses.

Addresses, pickled bytes and `repr`s change from one process to the next, so none is used. A function counts by the
instructions that it runs, which a comment, a docstring or a notebook's cell number does not change. What belongs to
an installed library counts by its name.
"""

import copyreg
import dis
import hashlib
import inspect
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gcs_ray.core.lazy import torch
from gcs_ray.usercode.files import file_digest
from gcs_ray.usercode.imports import is_library, locate, own_sources
from gcs_ray.usercode.syntax import meaning_of

# These instructions do nothing, and where the compiler puts them depends on the source's layout.
_PADDING = ("NOP", "EXTENDED_ARG")
# What Python and its standard decorators keep in a class for their own use.
_BOOKKEEPING = {
    *("__doc__", "__module__", "__qualname__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__repr__", "_abc_impl"),
}
_MODULE_CONTENTS = ("_parameters", "_buffers", "_modules")
_LONGEST_PATH = 4096


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


def _names_used(code: types.CodeType, *operations: str) -> list[str]:
    """The names that these bytecode `operations` refer to, in the code and any functions nested in it."""
    steps = (step for inner in _code_objects(code) for step in dis.get_instructions(inner))
    return sorted({step.argval for step in steps if step.opname in operations})


class Content:
    """Walks through an object and all that it holds, and hashes them.

    Attributes:
        digest: The hash, in hexadecimal.
        unreadable: The parts whose content could not be read.
        own_modules: The user's modules that it draws on, which a worker may not be able to import.
        nbytes: The size of its arrays.
    """

    def __init__(self, value: object, name: str, ignore_mode: bool = False) -> None:
        """With `ignore_mode`, it makes no difference whether torch modules are in train mode."""
        self._hash, self._ignore_mode = hashlib.sha256(), ignore_mode
        # By id: the depth of each object that is being read, and the digest of each that is finished. The object is
        # stored too, since Python may reuse the id of one that has been freed.
        self._open: dict[int, tuple[int, object]] = {}
        self._finished: dict[int, tuple[bytes, object]] = {}
        self.unreadable: list[str] = []
        self.own_modules: set[str] = set()
        self.nbytes = 0
        self._add(value, name)
        self.digest = self._hash.hexdigest()

    def _text(self, *words: object) -> None:
        self._hash.update(ascii(words).encode())

    def _add(self, value: Any, where: str) -> None:
        """Hash a value. `where` names it, in case it is unreadable.

        Each object adds its own digest, so one object held twice hashes as two equal objects do. An object that holds
        itself adds the length of that cycle.
        """
        if id(value) in self._open:
            return self._text("itself", len(self._open) - self._open[id(value)][0])
        if id(value) not in self._finished:
            outer, self._hash = self._hash, hashlib.sha256()
            self._open[id(value)] = len(self._open), value
            self._add_parts(value, where)
            del self._open[id(value)]
            self._finished[id(value)], self._hash = (self._hash.digest(), value), outer
        return self._hash.update(self._finished[id(value)][0])

    def _add_named(self, parts: Iterable[tuple[str, Any]], prefix: str) -> None:
        for name, part in parts:
            self._text(name)
            self._add(part, f"{prefix}{name}")

    def _add_parts(self, value: Any, where: str) -> None:
        if value is None or value is ... or type(value) in (bool, int, float, complex):
            self._text(value)
        elif type(value) is bytes:
            self._hash.update(value)
        elif type(value) is str or isinstance(value, Path):
            self._add_text(str(value))
        elif type(value) in (list, tuple, dict, types.MappingProxyType):
            self._text(type(value).__name__, len(value))
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                self._add(key, where)
                self._add(item, f"{where}[{key!r}]")
        elif type(value) in (set, frozenset):
            members = [Content(member, where) for member in value]
            self.unreadable += [part for member in members for part in member.unreadable]
            self._text("set", sorted(member.digest for member in members))
        elif type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self._text(value.dtype.str, value.shape)
            self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            self.nbytes += value.nbytes
        elif "torch" in sys.modules and isinstance(value, torch.Tensor):
            self._add_tensor(value, where)
        elif "torch" in sys.modules and isinstance(value, torch.nn.Module):
            self._add_torch_module(value, where)
        else:
            self._add_code_or_instance(value, where)

    def _add_text(self, text: str) -> None:
        """If the text is the name of a file, the file's content is hashed too."""
        is_file = "." in text and len(text) < _LONGEST_PATH and os.path.isfile(text)  # noqa: PTH113
        self._text(text, is_file and file_digest(Path(text)))

    def _add_tensor(self, tensor: Any, where: str) -> None:
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_quantized:
            return self.unreadable.append(where)
        dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
        self._text(str(dense.dtype), tuple(dense.shape))
        return self._add_parts(dense.reshape(-1).view(torch.uint8).numpy(), where)

    def _add_torch_module(self, module: Any, where: str) -> None:
        module = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
        self._text(not self._ignore_mode and module.training)
        if isinstance(module, torch.jit.ScriptModule):
            code, constants = module.code_with_constants if hasattr(module, "forward") else ("", None)
            parts = {"code": code, "constants": constants and constants.const_mapping, **module.state_dict()}
            return self._add_named([*parts.items(), *module.named_children()], f"{where}.")
        self._add(type(module), where)
        bookkeeping, state = vars(torch.nn.Module()), vars(module)
        parts = {name: state[name] for name in sorted(state) if name not in bookkeeping}
        parts |= {name: part for holder in _MODULE_CONTENTS for name, part in state[holder].items()}
        parts["hooks"] = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        return self._add_named(parts.items(), f"{where}.")

    def _is_own(self, module: str | None) -> bool:
        """Whether a module is the user's and not a library's. If so, it is added to `own_modules`."""
        if module and is_library(module):
            return False
        self.own_modules.add(module or "__main__")
        return True

    def _add_code_or_instance(self, value: Any, where: str) -> None:
        if isinstance(value, types.ModuleType):
            self._is_own(value.__name__)
            self._text("module", value.__name__)
        elif isinstance(value, types.CodeType):
            self._add_instructions(value, where)
        elif isinstance(value, types.FunctionType):
            self._add_function(value)
        elif isinstance(value, types.MethodType):
            self._add((value.__func__, value.__self__), where)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, property):
            self._add((value.fget, value.fset), where)
        elif inspect.ismemberdescriptor(value) or inspect.isgetsetdescriptor(value):
            self._text(value.__name__)
        elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            # A cache, a compiler or a static method around a function.
            self._add((type(value), getattr(value, "__wrapped__", wrapped)), where)
        else:
            self._add_instance(value, where)

    def _add_instructions(self, code: types.CodeType, where: str) -> None:
        steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
        offsets = [step.offset for step in steps]
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._text(arguments)
        for step in steps:
            # Python 3.11 chooses between these two by whether the file imports the name.
            if step.opname != "PUSH_NULL":
                self._text(step.opname.replace("LOAD_METHOD", "LOAD_ATTR"))
                is_jump = step.opcode in dis.hasjrel
                self._add(int(np.searchsorted(offsets, step.argval)) if is_jump else step.argval, where)

    def _add_function(self, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        if not self._is_own(function.__module__) and "<locals>" not in function.__qualname__:
            return self._text("library", function.__module__, function.__qualname__)
        used: dict[str, Any] = {"defaults": (function.__defaults__, function.__kwdefaults__)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                used[name] = cell.cell_contents
            except ValueError:  # The enclosing function has not set it.
                continue
        if self._is_own(scope.get("__name__")):
            self._add(code, function.__name__)
            used |= {name: scope[name] for name in _names_used(code, "LOAD_GLOBAL", "LOAD_NAME") if name in scope}
            used |= self._members_used(used, _names_used(code, "LOAD_ATTR", "LOAD_METHOD"))
            self._add_imports(_names_used(code, "IMPORT_NAME"))
        else:  # A library's wrapper, such as torch.no_grad's, which holds the user's function in its closure.
            self._text("library", scope["__name__"], code.co_qualname)
        return self._add_named(used.items(), f"{function.__name__}'s ")

    def _members_used(self, used: Mapping[str, Any], attributes: list[str]) -> dict[str, Any]:
        """What a function may take from the user's modules among `used`, as in `helpers.denoise`."""
        members: dict[str, Any] = {}
        modules, seen = [value for value in used.values() if isinstance(value, types.ModuleType)], set()
        for module in modules:
            if module.__name__ not in seen and self._is_own(module.__name__):
                seen.add(module.__name__)
                found = {f"{module.__name__}.{name}": vars(module)[name] for name in attributes if name in vars(module)}
                modules += [value for value in found.values() if isinstance(value, types.ModuleType)]
                members |= found
        return members

    def _add_imports(self, names: list[str]) -> None:
        """Hash the user's files that a function imports in its body."""
        for name in filter(None, names):
            if (file := locate(name.partition(".")[0], Path.cwd())) and file.is_file():
                sources = own_sources(file.resolve(), Path.cwd())[1]
                self._text(sorted((place, ascii(meaning_of(text))) for place, text in sources.items()))

    def _add_class(self, cls: type) -> None:
        if not self._is_own(cls.__module__):
            return self._text("library", cls.__module__, cls.__qualname__)
        self._add(cls.__bases__, cls.__name__)
        members = sorted((name, member) for name, member in vars(cls).items() if name not in _BOOKKEEPING)
        # A cached_property keeps a lock beside its function.
        unwrapped = ((n, m.func if type(m).__name__ == "cached_property" else m) for n, m in members)
        return self._add_named(unwrapped, f"{cls.__name__}.")

    def _add_instance(self, value: Any, where: str) -> None:
        """Hash any other object by the parts from which `copy` would rebuild it."""
        try:
            split = copyreg.dispatch_table.get(type(value))
            parts = split(value) if split else value.__reduce_ex__(4)
        except Exception:
            self._add(type(value), where)
            return self.unreadable.append(f"{where}, a {type(value).__name__},")
        if isinstance(parts, str):  # A library's named object, such as torch.float32 or numpy.add.
            return self._text("library", getattr(value, "__module__", None), parts)
        return self._add([list(part) if isinstance(part, Iterator) else part for part in parts], where)
