"""Temporal: a workflow that is started, signalled or updated. Only its worker can run it."""

from __future__ import annotations

import sys
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod, builds
from racekit.probes.enqueues.messages import text_of
from racekit.probes.enqueues.wrapping import observe
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("Temporal", ("temporalio",))
_TARGETS = ("workflow", "signal", "update")
_STARTS = ("start_workflow", "execute_workflow")
_HANDLES = ("get_workflow_handle", "get_workflow_handle_for")
_UPDATES_WITH_START = ("start_update_with_start_workflow", "execute_update_with_start_workflow")


def attach(patches: Patches) -> None:
    module = sys.modules["temporalio.client"]
    client, handle = module.Client, module.WorkflowHandle
    observe(patches, client, "start_workflow", _call)
    for owner, names in (
        (handle, ("signal", "start_update", "execute_update")),
        (client, _UPDATES_WITH_START),
    ):
        for name in names:
            if hasattr(owner, name):
                observe(patches, owner, name, _call)
    # `execute_workflow` starts it and then waits, and a workflow that fails was still published.
    call_registry.declare_client(
        patches,
        client,
        execute_workflow=EnqueueMethod(_call),
        **dict.fromkeys(_HANDLES, builds(handle)),
    )
    call_registry.declare_function(patches, client.connect.__func__, builds(client))
    for name in _STARTS:
        call_registry.declare_telltale(patches, name, _start_on_a_mock)
    for name in _HANDLES:
        call_registry.declare_telltale(patches, name, builds(handle))


def _call(receiver: object, /, *given: Any, **options: Any) -> Publication:
    target = given[0] if given else next(options[k] for k in _TARGETS if k in options)
    # A bare object is the library's mark for no argument.
    single = given[1] if len(given) > 1 else options.get("arg", object())
    args = options.get("args", ()) if type(single) is object else [single]
    # `Checkout.run` is the workflow Checkout, and `Checkout.cancel` one of its signals.
    function = text_of(getattr(target, "__qualname__", None)).rpartition("<locals>.")[2]
    name = text_of(target) or function.removesuffix(".run") or "a workflow"
    delayed = bool(options.get("start_delay") or options.get("cron_schedule"))
    return Publication(ROUTE.library, name, tuple(args), delayed=delayed, route=ROUTE)


def _start_on_a_mock(path: str, /, *given: Any, **options: Any) -> Publication | None:
    return _call(None, *given, **options) if "task_queue" in options else None


_CLIENT = r"temporalio\.client\.Client(\.connect)?\(\)"
LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"temporalio.client": attach},
    source=InSource(
        "temporalio",
        enqueues=[
            rf"{_CLIENT}\.(start|execute)_workflow",
            rf"{_CLIENT}\.get_workflow_handle(_for)?\(\)\.(signal|(start|execute)_update)",
        ],
        telltale_keywords=dict.fromkeys(_STARTS, ("task_queue",)),
    ),
    only_messages=True,
)
