"""`task.delay = Mock()`, which no patching tool sees."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from racekit.probes.patches import Patches
from racekit.probes.queues import meanings
from racekit.probes.queues.replacements import mock_in, remember


def attach(patches: Patches) -> None:
    watched: set[type] = set()

    def watch(kind: type) -> None:
        if kind not in watched:
            watched.add(kind)
            _watch(patches, kind)

    for kind in list(meanings.methods):
        watch(kind)
    meanings.class_watchers.append(watch)
    patches.on_undo(lambda: meanings.class_watchers.remove(watch))


def _watch(patches: Patches, kind: Any) -> None:
    own = vars(kind).get("__setattr__")

    def assign(instance: Any, name: str, value: object) -> None:
        if own:
            own(instance, name, value)
        else:
            super(kind, instance).__setattr__(name, value)
        if name in meanings.methods.get(kind, ()) and mock_in(value) is not None:
            with suppress(Exception):
                remember(value, meanings.method(instance, name))

    patches.set(kind, "__setattr__", assign)
