"""Checks a worker's handlers before it starts: later, a mistake would cost every job."""

from __future__ import annotations

import inspect
from collections.abc import Mapping

from racekit.queue.job import Handler, Job


def one_handler(handlers: Mapping[str, Handler] | Handler) -> Handler:
    """A function for every task, from one such function or from a dict by task name."""
    if not isinstance(handlers, Mapping):
        require_handler("the handler", handlers)
        return handlers
    if not handlers:
        raise ValueError("the dict has no handlers, so every job would fail")
    for task, handler in handlers.items():
        if not isinstance(task, str):
            raise TypeError(f"each key of the handlers must be a task's name, not {task!r:.60}")
        require_handler(f"the handler for {task!r}", handler)

    def by_task(job: Job) -> object:
        # An ordinary failure: during a deploy, a newer worker may know the task.
        if job.task not in handlers:
            raise LookupError(f"this worker has no handler for the task {job.task!r}")
        return handlers[job.task](job)

    return by_task


def require_handler(name: str, handler: Handler) -> None:
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError(f"{name} has a yield, so calling it would finish a job without running it")
    try:
        # A decorator may supply arguments, so only the outermost signature counts.
        inspect.signature(handler, follow_wrapped=False).bind(None)
    except TypeError:
        raise TypeError(f"{name} must be a function that takes one argument, the job") from None
    except ValueError:
        pass  # Some built-in functions have no signature.
