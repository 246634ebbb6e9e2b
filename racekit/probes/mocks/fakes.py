"""Finds the mocks in a replacement, and names the hand-written parts that hide an enqueue."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from racekit.probes import stream
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.replacements import mock_in, remember

# How far to look into a fake: `tasks.receipt.delay` is two attributes below the module.
_MODULE_THEN_TASK = 2


def cover(replacement: Any, original: object, place: str | None = None) -> None:
    if (mock := mock_in(replacement)) is not None:
        remember(mock, original)
    if not _may_enqueue(original):
        return
    if mock is not None:
        # Those that were given a name, or that are no mocks, do not know their parent.
        names = [name for name in vars(mock) if name != "method_calls"]
    else:
        names = _names_in(replacement)
    if hidden := _hidden(replacement, original, names, _MODULE_THEN_TASK):
        kind = call_registry.kind_of(replacement).__name__
        stream.blind_spot(f"{place or 'a queue'} was replaced by a {kind}, hiding {hidden[0]}()")


def _may_enqueue(original: object) -> bool:
    is_decorated_job = inspect.isfunction(original) and "delay" in vars(original)
    return (
        issubclass(type(original), ModuleType)
        or call_registry.is_declared(original)
        or is_decorated_job
    )


def _names_in(fake: Any) -> list[str]:
    if issubclass(type(fake), ModuleType) or call_registry.is_declared(fake):
        return []
    own = list(object.__dir__(fake))
    return [*own, *vars(fake)] if call_registry.is_class(fake) else own


def _hidden(fake: Any, original: object, names: list[str], depth: int) -> list[str]:
    hidden = []
    for name in names:
        if name.startswith("_") or (real := call_registry.attribute(original, name)) is None:
            continue
        part = inspect.getattr_static(fake, name, None)
        if mock_in(part) is not None:
            remember(part, real)
        elif isinstance(call_registry.known_call(real), call_registry.EnqueueMethod):
            if call_registry.known_call(part) is None:
                hidden.append(name)
        elif depth > 1:
            inner = _hidden(part, real, _names_in(part), depth - 1)
            hidden += [f"{name}.{attribute}" for attribute in inner]
    return hidden
