"""`async_to_sync(layer.group_send)(...)` sends from another thread, far from the caller's line."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod
from racekit.probes.enqueues.wrapping import observed
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication


def attach(patches: Patches) -> None:
    module = sys.modules["asgiref.sync"]
    patches.wrap(module.AsyncToSync, "__call__", lambda original: observed(original, _message))
    call_registry.declare_function(patches, module.async_to_sync, BuilderMethod(_same_call))


def _same_call(awaitable: object = None, **_: Any) -> object:
    return call_registry.call_behind(awaitable)


def _message(bridge: Any, /, *args: Any, **kwargs: Any) -> Publication | None:
    # Whatever is wrong with the call is met again when the coroutine runs.
    with suppress(Exception):
        known = call_registry.call_behind(bridge.awaitable)
        sent = known.describe(*args, **kwargs) if isinstance(known, EnqueueMethod) else None
        if sent and sent.route:
            sent.mocked = call_registry.mock_in(bridge.awaitable) is not None
            return sent
    return None
