"""`task.delay = Mock()`, which no patching tool sees."""

from __future__ import annotations

from typing import Any

from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.replacements import mock_in, remember
from racekit.probes.enqueues.wrapping import or_blind_spot
from racekit.probes.patches import Patches


def attach(patches: Patches) -> None:
    watched: set[type] = set()

    def watch(kind: type) -> None:
        if kind not in watched:
            watched.add(kind)
            _watch(patches, kind)

    for kind in list(call_registry.methods):
        watch(kind)
    call_registry.class_watchers.append(watch)
    patches.on_undo(lambda: call_registry.class_watchers.remove(watch))


def _watch(patches: Patches, kind: Any) -> None:
    own = vars(kind).get("__setattr__")

    def assign(instance: Any, name: str, value: object) -> None:
        if own:
            own(instance, name, value)
        else:
            super(kind, instance).__setattr__(name, value)
        if name in call_registry.methods.get(kind, ()) and mock_in(value) is not None:
            with or_blind_spot(f"a mock assigned to {kind.__name__}.{name}"):
                remember(value, call_registry.method(instance, name))

    patches.set(kind, "__setattr__", assign)
