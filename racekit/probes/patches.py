"""Replaces attributes of a library in a way that can be undone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

Function = Callable[..., Any]

rebindable: WeakSet[Function] = WeakSet()
"""The wrappers that a method which was bound before the patch should be pointed at."""


class Patches:
    def __init__(self, *, rebinds: bool = False) -> None:
        self._rebinds = rebinds
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, decorate: Callable[[Function], Function]) -> None:
        """Raises AttributeError if this version of the library has no such attribute."""
        original = getattr(owner, name)
        wrapper = functools.wraps(original)(decorate(original))
        if self._rebinds:
            rebindable.add(wrapper)
        self.set(owner, name, wrapper)

    def set(self, owner: Any, name: str, value: object) -> None:
        missing = object()
        previous = vars(owner).get(name, missing)
        setattr(owner, name, value)

        def restore() -> None:
            # Whoever patched on top of this still calls through it, and must keep working.
            if vars(owner).get(name) is not value:
                return
            if previous is missing:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)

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
