"""Replaces attributes of a library in a way that can be undone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, decorate: Callable[[Function], Function]) -> None:
        """Raises AttributeError if this version of the library has no such attribute."""
        original = getattr(owner, name)
        self.set(owner, name, functools.wraps(original)(decorate(original)))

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

    def on_undo(self, callback: Callable[[], None]) -> None:
        self._undo.append(callback)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
