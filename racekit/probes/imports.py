"""Calls back when a module has been imported, without importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    def when_imported(self, name: str, callback: Callable[[], None]) -> None:
        if name in sys.modules:
            callback()
            return
        _waiting.setdefault(name, []).append((self, callback))
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)

    def stop(self) -> None:
        for entries in tuple(_waiting.values()):
            entries[:] = [entry for entry in entries if entry[0] is not self]
        if not any(_waiting.values()) and _finder in sys.meta_path:
            sys.meta_path.remove(_finder)


class _SharedFinder:
    """Every import asks every finder, so all watchers share this one."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _waiting.get(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            # Python 3.11 still allows finders that have only `find_module`.
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
                    spec.loader = _NotifyingLoader(spec, name)  # type: ignore[assignment]
                return spec
        return None


_finder = _SharedFinder()
_waiting: dict[str, list[tuple[ImportWatcher, Callable[[], None]]]] = {}


class _NotifyingLoader:
    def __init__(self, spec: ModuleSpec, name: str) -> None:
        self._spec, self._name = spec, name
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for _, callback in _waiting.pop(self._name, ()):
            callback()
