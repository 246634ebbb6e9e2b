"""Replaces attributes of a library in a way that can be undone."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any
from weakref import WeakSet

Function = Callable[..., Any]
Block = AbstractContextManager[object]

_IMMUTABLE_TYPE = 1 << 8

rebindable: WeakSet[Function] = WeakSet()
"""The wrappers that a method which was bound before the patch should be pointed at."""


class Patches:
    def __init__(self, *, rebinds: bool = False) -> None:
        self._rebinds = rebinds
        self._undo: list[Callable[[], None]] = []
        self._unsealed: list[type] = []

    def unseal(self, kind: type) -> None:
        """Let these patches replace the plain methods of a class that is written in C."""
        if is_sealed(kind):
            self._unsealed.append(kind)
            self.on_undo(self._unsealed.clear)

    def wrap(self, owner: Any, name: str, decorate: Callable[[Function], Function]) -> None:
        """Raises AttributeError if this version of the library has no such attribute."""
        original = getattr(owner, name)
        wrapper = functools.wraps(original)(decorate(original))
        if self._rebinds:
            rebindable.add(wrapper)
        self.set(owner, name, wrapper)

    def around(self, owner: Any, name: str, block: Callable[..., Block]) -> None:
        """Make each call of a method inside the block that `block` gives for its arguments."""
        original = getattr(owner, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            with block(*args, **kwargs):
                return original(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with block(*args, **kwargs):
                return await original(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(original)
        self.wrap(owner, name, lambda _: call_async if is_async else call)

    def set(self, owner: Any, name: str, value: object) -> None:
        missing = object()
        previous = vars(owner).get(name, missing)
        store = _set_sealed if any(owner is kind for kind in self._unsealed) else setattr
        store(owner, name, value)

        def restore() -> None:
            # Whoever patched on top of this still calls through it, and must keep working.
            if vars(owner).get(name) is not value:
                return
            if previous is missing:
                delattr(owner, name)
            else:
                store(owner, name, previous)

        self.on_undo(restore)

    def connect(self, signal: Any, receiver: Function) -> None:
        """For a signal of Django's kind."""
        signal.connect(receiver, weak=False)
        self.on_undo(lambda: signal.disconnect(receiver))

    def on_undo(self, callback: Callable[[], None]) -> None:
        self._undo.append(callback)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def is_sealed(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def _set_sealed(kind: type, name: str, value: object, /) -> None:
    import ctypes
    import gc

    # The dictionary behind the read-only view. Lookups on a class are cached, so it is told.
    gc.get_referents(vars(kind))[0][name] = value
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(kind)


def module_namespaces() -> Iterator[dict[str, Any]]:
    for module in tuple(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # vars() would make a lazy module load itself.
            yield object.__getattribute__(module, "__dict__")


def replace_everywhere(patches: Patches, original: object, replacement: object) -> None:
    """Rebind a function in its own module, and in those that ran `from x import function`."""
    _rebind(original, replacement)
    patches.on_undo(lambda: _rebind(replacement, original))


def _rebind(old: object, new: object) -> None:
    for namespace in module_namespaces():
        for name in [name for name, value in namespace.copy().items() if value is old]:
            namespace[name] = new
