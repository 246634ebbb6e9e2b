"""Huey, with a consumer or in immediate mode. Calling a task enqueues it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from huey.api import Huey, Task, TaskWrapper

from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication
from racekit.probes.queues import meanings
from racekit.probes.queues.announcing import attempted, observe, running
from racekit.probes.queues.batches import Batch
from racekit.probes.queues.meanings import Builder, Enqueue
from racekit.probes.queues.replacements import reveal

LIBRARY = "Huey"
_OPTIONS = frozenset(
    {"eta", "delay", "id", "retries", "retry_delay", "retry_backoff", "priority", "expires"}
    | {"timeout"}
)

# Tasks that are enqueued for the second time: retries, and those whose time has come.
_returning: WeakValueDictionary[int, Any] = WeakValueDictionary()


def attach(patches: Patches) -> None:
    observe(patches, Huey, "enqueue", _enqueue)
    observe(patches, TaskWrapper, "map", _map)
    patches.wrap(Huey, "_execute", _executing)
    patches.wrap(Huey, "_requeue_task", _retrying)
    patches.wrap(Huey, "read_schedule", _reading_schedule)
    meanings.declare(
        patches,
        TaskWrapper,
        {"__call__": Enqueue(_call), "schedule": Enqueue(_schedule), "s": Builder(_call)},
    )


def _call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Publication:
    kind = wrapper.task_class
    return Publication(
        LIBRARY,
        f"{kind.__module__}.{kind.__name__}",
        args,
        {name: value for name, value in kwargs.items() if name not in _OPTIONS},
        function=wrapper.func,
        task=wrapper,
        delayed=bool(kwargs.get("eta") or kwargs.get("delay")),
    )


def _schedule(
    wrapper: Any, /, args: Any = None, kwargs: Any = None, *_: Any, **__: Any
) -> Publication:
    publication = _call(wrapper, *(args if isinstance(args, tuple | list) else ()))
    publication.kwargs, publication.delayed = dict(kwargs or {}), True
    return publication


def _map(wrapper: Any, /, it: Any) -> Publication | None:
    if type(it) not in (list, tuple, range, set):
        return Batch(LIBRARY, [], _call(wrapper).job)
    parts = [_call(wrapper, *(item if isinstance(item, tuple) else (item,))) for item in it]
    return Batch(LIBRARY, parts) if parts else None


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
    if _returning.pop(id(task), None) is not None:
        return None
    if getattr(task, "tasks", None) in ([], ()) and not hasattr(task, "callback"):
        return None
    parts = list(_parts(task))
    single = len(parts) == 1 and not isinstance(getattr(task, "tasks", []), Iterator)
    return parts[0] if single else Batch(LIBRARY, parts)


def _parts(node: Any) -> Iterator[Publication]:
    node = reveal(node)
    if isinstance(node, Publication):
        yield node
    elif isinstance(node, Task):
        yield _described(node)
        yield from _parts(node.on_complete)
    elif node is not None:
        for member in node.tasks if type(node.tasks) in (list, tuple) else ():
            yield from _parts(member)
        yield from _parts(getattr(node, "callback", None))


def _executing(original: Function) -> Function:
    def execute(huey: Any, /, task: Any, *args: Any, **kwargs: Any) -> Any:
        # Huey catches what the body raises, so the unit has to be around the body alone.
        def body() -> Any:
            del task.execute
            used = (getattr(task, "default_retries", 0) or 0) - (task.retries or 0)
            with running(attempted(_described, task), max(used, 0) + 1):
                return task.execute()

        if "execute" not in vars(task):
            task.execute = body
        try:
            return original(huey, task, *args, **kwargs)
        finally:
            if vars(task).get("execute") is body:
                del task.execute

    return execute


def _retrying(original: Function) -> Function:
    def requeue(huey: Any, /, task: Any, *args: Any, **kwargs: Any) -> Any:
        _returning[id(task)] = task
        return original(huey, task, *args, **kwargs)

    return requeue


def _reading_schedule(original: Function) -> Function:
    def read(*args: Any, **kwargs: Any) -> Any:
        tasks = original(*args, **kwargs)
        with suppress(Exception):
            _returning.update({id(task): task for task in tasks if type(tasks) is list})
        return tasks

    return read
