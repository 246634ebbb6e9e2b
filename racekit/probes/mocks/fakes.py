"""Finds the mocks in a replacement, and names the hand-written parts that hide an enqueue."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from racekit.probes import stream
from racekit.probes.queues import meanings
from racekit.probes.queues.replacements import mock_in, remember

_MODULE_THEN_TASK = 2


def cover(replacement: Any, original: object, place: str | None = None) -> None:
    if (mock := mock_in(replacement)) is not None:
        remember(mock, original)
        # Those that were given a name, or that are no mocks, do not know their parent.
        names = [name for name in vars(mock) if name != "method_calls"]
    else:
        names = _names_in(replacement)
    if any(not name.startswith("_") for name in names) and _may_enqueue(original):
        kind = meanings.kind_of(replacement).__name__
        for hidden in _hidden(replacement, original, names, _MODULE_THEN_TASK)[:1]:
            stream.blind_spot(f"{place or 'a queue'} was replaced by a {kind}, hiding {hidden}()")


def _may_enqueue(original: object) -> bool:
    is_rq_job = inspect.isfunction(original) and "delay" in vars(original)
    return issubclass(type(original), ModuleType) or meanings.is_declared(original) or is_rq_job


def _names_in(fake: Any) -> list[str]:
    if issubclass(type(fake), ModuleType) or meanings.is_declared(fake):
        return []
    own = list(object.__dir__(fake))
    return [*own, *vars(fake)] if meanings.is_class(fake) else own


def _hidden(fake: Any, original: object, names: list[str], depth: int) -> list[str]:
    hidden = []
    for name in names:
        if name.startswith("_") or (real := meanings.attribute(original, name)) is None:
            continue
        part = inspect.getattr_static(fake, name, None)
        if mock_in(part) is not None:
            remember(part, real)
        elif isinstance(meanings.meaning_of(real), meanings.Enqueue):
            if meanings.meaning_of(part) is None:
                hidden.append(name)
        elif depth > 1:
            inner = _hidden(part, real, _names_in(part), depth - 1)
            hidden += [f"{name}.{attribute}" for attribute in inner]
    return hidden
