"""Reaches the globals of modules that were imported before a probe attached."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from racekit.probes.patches import Patches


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
