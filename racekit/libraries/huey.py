"""Huey, with a consumer or in immediate mode. Calling a task enqueues it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from racekit.durations import seconds_until
from racekit.libraries.base import (
    AT_ONCE,
    WITH_THE_COMMIT,
    Deferrer,
    InSource,
    LibraryClass,
    QueueLibrary,
    SourceEnqueue,
    Timing,
    enqueueing,
    frozen,
    pickled,
    unpatched,
)
from racekit.probes.enqueues import call_registry, tables
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, reveal
from racekit.probes.enqueues.wrapping import describe_run, observe, or_blind_spot, running
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import JobBatch, Publication, Turn

NAME = "Huey"
_OPTIONS = frozenset(
    {"eta", "delay", "id", "retries", "retry_delay", "retry_backoff", "priority", "expires"}
    | {"timeout"}
)

_executing: ContextVar[Any] = ContextVar("racekit_huey_task", default=None)
# Scheduled tasks whose time has come. The consumer enqueues them for the second time.
_due: WeakValueDictionary[int, Any] = WeakValueDictionary()


def attach(patches: Patches) -> None:
    from huey.api import Huey, TaskWrapper

    observe(patches, Huey, "enqueue", _enqueue)
    observe(patches, Huey, "add_schedule", _enqueue)
    observe(patches, TaskWrapper, "map", _map)
    patches.wrap(Huey, "execute", _running)
    patches.wrap(Huey, "read_schedule", _reading_schedule)
    call_registry.declare(
        patches,
        TaskWrapper,
        {
            "__call__": EnqueueMethod(_call),
            "schedule": EnqueueMethod(_schedule),
            "s": BuilderMethod(_call),
        },
    )


def _api() -> Any:
    return sys.modules["huey.api"]


def _call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Publication:
    kind = wrapper.task_class
    publication = Publication(
        NAME,
        f"{kind.__module__}.{kind.__name__}",
        args,
        {name: value for name, value in kwargs.items() if name not in _OPTIONS},
        function=wrapper.func,
        task=wrapper,
        client=wrapper.huey,
        delayed=bool(kwargs.get("eta") or kwargs.get("delay")),
        delay=seconds_until(kwargs.get("eta") or kwargs.get("delay")),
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
        return _noting_storage(JobBatch(NAME, [], _call(wrapper).job), wrapper.huey)
    parts = [_call(wrapper, *(item if isinstance(item, tuple) else (item,))) for item in it]
    return _noting_storage(JobBatch(NAME, parts), wrapper.huey) if parts else None


def _described(task: Any) -> Publication:
    kind = type(task)
    wrapper: Any = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get(kind.__name__)
    is_its_wrapper = type(wrapper) is _api().TaskWrapper and wrapper.task_class is kind
    return Publication(
        NAME,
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
    whole = parts[0] if single else JobBatch(NAME, parts)
    whole.turns = None if single else lambda: _turns(task, [])
    return _noting_storage(whole, huey)


def _turns(node: Any, after: list[Turn], feed: Any = None) -> list[Turn]:
    node = reveal(node)
    if node is None:
        return []
    if isinstance(node, Publication | _api().Task):
        first = Turn(next(_parts(node)), after, feed)
        return [first, *_turns(getattr(node, "on_complete", None), [first], _fed)]
    members = [_turns(member, after, feed) for member in node.tasks]
    ends = [turns[-1] for turns in members if turns]
    callback = _turns(getattr(node, "callback", None), ends, lambda job, all: _fed(job, [all]))
    return [turn for turns in (*members, callback) for turn in turns]


def _fed(job: Publication, results: list[Any]) -> Publication:
    """Huey spreads a tuple over the arguments and a dict over the keywords, and drops None."""
    match results[0]:
        case None:
            return job
        case dict(keywords):
            return replace(job, kwargs={**keywords, **job.kwargs})
        case result:
            return replace(job, args=(*job.args, *(result if type(result) is tuple else [result])))


def _parts(node: Any) -> Iterator[Publication]:
    node = reveal(node)
    if isinstance(node, Publication):
        yield node
    elif isinstance(node, _api().Task):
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
            with running(describe_run(_described, task), max(used, 0) + 1):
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
        with or_blind_spot("which of Huey's scheduled tasks are due"):
            _due.update({id(task): task for task in tasks if type(tasks) is list})
        return tasks

    return read


def _defer(huey: Any, deferrer: Deferrer) -> None:
    api, real = _api(), unpatched(huey, "enqueue")

    def enqueue(task: Any) -> object:
        name = f"{task.__module__}.{getattr(task, 'name', '')}"
        # For a group or a chord, Huey calls this again with each task.
        if not isinstance(task, api.Task) or not (commit := deferrer.commit_for(name)):
            return real(task)
        if not huey.immediate:
            huey.serialize_task(task)
        results, step = [], task
        while step is not None:
            step.args, step.kwargs = frozen(step.args), frozen(step.kwargs)
            results += [api.Result(huey, step)] if huey.results else []
            step = step.on_complete
        deferrer.hold(commit, name, functools.partial(real, task))
        return api.ResultGroup(results) if len(results) > 1 else next(iter(results), None)

    huey.enqueue = enqueue
    # A job that runs inline has its own enqueues wait for its own commit. A retry never waits.
    huey.execute = enqueueing(at_once=False)(unpatched(huey, "execute"))
    huey._requeue_task = enqueueing(at_once=True)(unpatched(huey, "_requeue_task"))


_HUEY = r"(huey\.(\w+\.)*(\w*Huey\(\)|djhuey(\.HUEY)?)|django_huey)"
_TASK = rf"{_HUEY}\.(db_|on_commit_|context_)?(periodic_)?task\(\)\(\)"


def _timing(enqueue: SourceEnqueue) -> Timing:
    return WITH_THE_COMMIT if ".on_commit_task" in enqueue.route else AT_ONCE


LIBRARY = QueueLibrary(
    NAME,
    probes={"huey": attach},
    source=InSource(
        "huey",
        packages="(django_)?huey",
        enqueues=[rf"{_TASK}\.(schedule|map)", rf"{_HUEY}\.enqueue"],
        callable_jobs=_TASK,
        timing=_timing,
    ),
    client=LibraryClass("huey.api", "Huey", "a Huey"),
    defer=_defer,
    codec=pickled,
    outcomes={"RetryTask": "retry"},
)
