"""A function, module or other object that the user's Python holds, as a value that can be hashed and sent."""

import sys
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import cloudpickle

from gcs_ray.runtime.errors import InputError
from gcs_ray.usercode.content import Content

# A function that runs in this process may fill a cache or a list of its own, and so change its digest. That is not an
# edit by the user. So its digest after a sweep is mapped to the one before, and the next sweep resumes.
_BEFORE_RUNNING: dict[str, str] = {}


class Live:
    """A live object, with the digest of its content. Pickling this sends the object by value.

    Attributes:
        name: The name of the function, or of the object's class.
        digest: Its `Content.digest`.
        nbytes: The size of its arrays.
    """

    def __init__(self, value: Any, ignore_mode: bool = False) -> None:
        """With `ignore_mode`, a torch module has the same digest in train and eval mode."""
        inner = getattr(value, "func", value)  # A functools.partial goes by its function's name.
        self.name: str = getattr(inner, "__name__", type(inner).__name__).strip("<>")
        self._value, self._ignore_mode = value, ignore_mode
        content = self._content()
        self.digest = _BEFORE_RUNNING.get(content.digest, content.digest)
        self.nbytes, self._imported = content.nbytes, content.imported
        self._own_modules = (content.own_modules | content.imported) - {"__main__"}

    def _content(self) -> Content:
        try:
            return Content(self._value, self._ignore_mode)
        except RecursionError:
            raise InputError(f"{self.name} holds objects that are nested too deeply to be read") from None

    def load(self) -> Any:
        return self._value

    def note_own_changes(self) -> None:
        """Call this after the object has run in this process, so that what it changed in itself is no edit."""
        if "_ignore_mode" in vars(self):  # A copy that was unpickled is never hashed again.
            _BEFORE_RUNNING[self._content().digest] = self.digest

    @cached_property
    def packed(self) -> bytes:
        """The object pickled for a worker, together with the code of any of the user's modules that it uses.

        So a worker runs the code that the digest saw, even if a file has been edited since it was imported.
        """
        with ExitStack() as stack:
            for name in (self._own_modules & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            try:
                return bytes(cloudpickle.dumps((self._value, {name: sys.modules[name] for name in self._imported})))
            except Exception as error:
                raise InputError(
                    f"{self.name} cannot be sent to Ray's workers ({error}). Run with local=True, or put it in a file"
                ) from error

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "digest": self.digest, "nbytes": self.nbytes, "packed": self.packed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._value, modules = cloudpickle.loads(self.packed)
        # In the process that packed them, they are there already, and the user may hold them.
        for name, module in modules.items():
            sys.modules.setdefault(name, module)
