"""Relays the outbox's jobs to RQ."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Iterable
from types import FunctionType, SimpleNamespace
from typing import Any

from racekit.errors import NotPublishedError
from racekit.libraries.base import RelayTarget, TaskCall, outage


class RQTarget(RelayTarget):
    """A task's name is its import path. A function with `@job` also has a short name."""

    def __init__(self, client: Any) -> None:
        if not client.is_async:
            raise ValueError(
                "with is_async=False, RQ would run the jobs here and drop those that fail. "
                "Turn it on in the relay's settings"
            )
        self._queue = client
        self._import_errors: dict[str, str] = {}
        # Only now, so that a short name does not depend on what earlier jobs have imported.
        self._decorated = {
            f"{value.__module__}.{value.__qualname__}": value
            for module in list(sys.modules.values())
            if inspect.ismodule(module)
            for value in list(object.__getattribute__(module, "__dict__").values())
            if type(value) is FunctionType and self._decorator_of(value)
        }

    def task_names(self) -> Iterable[str]:
        return self._decorated

    def task_named(self, name: str) -> Any:
        from rq.utils import import_attribute

        # RQ would take a name without a dot for a built-in function.
        if "." not in name:
            return None
        try:
            function = import_attribute(name)
        except Exception as error:
            self._import_errors[name] = f"{type(error).__name__}: {error}"
            return None
        return function if callable(function) else None

    def how_to_add(self, name: str) -> str:
        advice = "Name a function by its import path, or give it @job and import it with the queue."
        error = self._import_errors.pop(name, None)
        return f"Importing it raised {error}. {advice}" if error else advice

    def publish(self, call: TaskCall) -> None:
        import redis

        queue, options = self._destination(call.task)
        if not queue.is_async:
            raise NotPublishedError(
                f"the queue {queue.name!r} has is_async=False and would run the job here, so the "
                "job stays in the table. Turn it on in the relay's settings."
            )
        options |= {"args": call.args, "kwargs": call.kwargs, "job_id": call.id}
        # django-rq's own method can hold a job for the end of a request, which never comes here.
        enqueue = getattr(queue, "original_enqueue_call", queue.enqueue_call)
        try:
            enqueue(call.name, **options)
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise outage(error) from error

    def _destination(self, function: Any) -> tuple[Any, dict[str, Any]]:
        """The queue and the options that the function's `delay` would use."""
        if (decorator := self._decorator_of(function)) is None:
            return self._queue, {}
        queue = decorator.queue
        if isinstance(queue, str):
            queue = decorator.queue_class(name=queue, connection=decorator.connection)
        # The real `delay` would take a payload's "job_id" for an option. A copy of the decorator
        # on a queue that only reports gives the options, whichever this version of RQ has.
        reporting = copy.copy(decorator)
        reporting.queue = SimpleNamespace(enqueue_call=lambda _, **options: options)
        return queue, sys.modules["rq.decorators"].job.__call__(reporting, lambda: None).delay()

    @staticmethod
    def _decorator_of(function: Any) -> Any:
        """RQ keeps the options nowhere but in the closure of `delay`."""
        delay = getattr(function, "delay", None)
        if type(delay) is not FunctionType or not (module := sys.modules.get("rq.decorators")):
            return None
        decorator = inspect.getclosurevars(delay).nonlocals.get("self")
        return decorator if isinstance(decorator, module.job) else None
