"""Huey, with a consumer or in immediate mode. Calling a task enqueues it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from huey.api import Huey, Task, TaskWrapper

from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication
from racekit.probes.queues import meanings, tables
from racekit.probes.queues.announcing import attempted, observe, running
from racekit.probes.queues.batches import Batch
from racekit.probes.queues.meanings import Builder, Enqueue
from racekit.probes.queues.replacements import reveal

LIBRARY = "Huey"
_OPTIONS = frozenset(
    {"eta", "delay", "id", "retries", "retry_delay", "retry_backoff", "priority", "expires"}
    | {"timeout"}
)

_executing: ContextVar[Any] = ContextVar("racekit_huey_task", default=None)
# Scheduled tasks whose time has come. The consumer enqueues them for the second time.
_due: WeakValueDictionary[int, Any] = WeakValueDictionary()


def attach(patches: Patches) -> None:
    observe(patches, Huey, "enqueue", _enqueue)
    observe(patches, Huey, "add_schedule", _enqueue)
    observe(patches, TaskWrapper, "map", _map)
    patches.wrap(Huey, "execute", _running)
    patches.wrap(Huey, "read_schedule", _reading_schedule)
    meanings.declare(
        patches,
        TaskWrapper,
        {"__call__": Enqueue(_call), "schedule": Enqueue(_schedule), "s": Builder(_call)},
    )


def _call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Publication:
    kind = wrapper.task_class
    publication = Publication(
        LIBRARY,
        f"{kind.__module__}.{kind.__name__}",
        args,
        {name: value for name, value in kwargs.items() if name not in _OPTIONS},
        function=wrapper.func,
        task=wrapper,
        client=wrapper.huey,
        delayed=bool(kwargs.get("eta") or kwargs.get("delay")),
    )
    return _noting_storage(publication, wrapper.huey)


def _noting_storage(publication: Publication, huey: Any) -> Publication:
    """SqlHuey inserts through the peewee database that it was given, in any open transaction.

    This goes by the configuration, since immediate mode swaps the storage for one in memory.
    """
    storage = getattr(huey, "storage_class", None)
    if "SqlStorage" not in (base.__name__ for base in getattr(storage, "__mro__", ())):
        return publication
    database = huey.storage_kwargs.get("database")
    connected = hasattr(database, "is_closed") and not database.is_closed()
    would_use = tables.on_connection(database.connection()) if connected else tables.on_own_pool
    for each in (publication, *publication.parts):
        each.stored_by, each.would_use = "write", would_use
    return publication


def _schedule(
    wrapper: Any, /, args: Any = None, kwargs: Any = None, *_: Any, **__: Any
) -> Publication:
    publication = _call(wrapper, *(args if isinstance(args, tuple | list) else ()))
    publication.kwargs, publication.delayed = dict(kwargs or {}), True
    return publication


def _map(wrapper: Any, /, it: Any) -> Publication | None:
    if type(it) not in (list, tuple, range, set):
        return _noting_storage(Batch(LIBRARY, [], _call(wrapper).job), wrapper.huey)
    parts = [_call(wrapper, *(item if isinstance(item, tuple) else (item,))) for item in it]
    return _noting_storage(Batch(LIBRARY, parts), wrapper.huey) if parts else None


def _described(task: Any) -> Publication:
    kind = type(task)
    wrapper: Any = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get(kind.__name__)
    is_its_wrapper = type(wrapper) is TaskWrapper and wrapper.task_class is kind
    return Publication(
        LIBRARY,
        f"{kind.__module__}.{kind.__name__}",
        tuple(task.args),
        dict(task.kwargs),
        function=inspect.getclosurevars(kind.execute).nonlocals.get("func"),
        task=wrapper if is_its_wrapper else kind,
        job_id=task.id,
        delayed=task.eta is not None,
    )


def _enqueue(huey: Any, /, task: Any) -> Publication | None:
    # The task that is being executed comes back for a retry, or because it is not due yet.
    if task is _executing.get() or _due.pop(id(task), None) is not None:
        return None
    if getattr(task, "tasks", None) in ([], ()) and not hasattr(task, "callback"):
        return None
    parts = list(_parts(task))
    for part in parts:
        part.client = huey
    single = len(parts) == 1 and not isinstance(getattr(task, "tasks", []), Iterator)
    return _noting_storage(parts[0] if single else Batch(LIBRARY, parts), huey)


def _parts(node: Any) -> Iterator[Publication]:
    node = reveal(node)
    if isinstance(node, Publication):
        yield node
    elif isinstance(node, Task):
        yield _described(node)
        yield from _later(node.on_complete)
    elif node is not None:
        for member in node.tasks if type(node.tasks) in (list, tuple) else ():
            yield from _parts(member)
        yield from _later(getattr(node, "callback", None))


def _later(node: Any) -> Iterator[Publication]:
    for part in _parts(node):
        part.withheld = True
        yield part


def _running(original: Function) -> Function:
    def execute(huey: Any, /, task: Any, *args: Any, **kwargs: Any) -> Any:
        # Huey catches what the body raises, so the unit has to be around the body alone.
        def body() -> Any:
            del task.execute
            used = (getattr(task, "default_retries", 0) or 0) - (task.retries or 0)
            with running(attempted(_described, task), max(used, 0) + 1):
                return task.execute()

        if "execute" not in vars(task):
            task.execute = body
        token = _executing.set(task)
        try:
            return original(huey, task, *args, **kwargs)
        finally:
            _executing.reset(token)
            if vars(task).get("execute") is body:
                del task.execute

    return execute


def _reading_schedule(original: Function) -> Function:
    def read(*args: Any, **kwargs: Any) -> Any:
        tasks = original(*args, **kwargs)
        with suppress(Exception):
            _due.update({id(task): task for task in tasks if type(tasks) is list})
        return tasks

    return read
