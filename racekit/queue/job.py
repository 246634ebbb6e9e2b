"""A job as its handler gets it, and the checks on a worker's handlers."""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from psycopg import Connection

DEFAULT_QUEUE = "default"
_LONGEST_NAME = 500


class Lender(Protocol):
    """What a job needs of the batch that is running it."""

    installation: uuid.UUID

    def lend(self, job: Job) -> Connection[Any]: ...


@dataclass(slots=True)
class Job:
    id: int
    task: str
    payload: Any
    attempt: int
    _batch: Lender = field(repr=False)

    @property
    def db(self) -> Connection[Any]:
        """The worker's connection. What is written here commits with the job's completion."""
        return self._batch.lend(self)

    @property
    def message_id(self) -> str:
        """A UUID that is the same on every attempt, and differs between databases."""
        return str(uuid.uuid5(self._batch.installation, str(self.id)))


Handler = Callable[[Job], object]


def require_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not 0 < len(name.encode()) <= _LONGEST_NAME or "\0" in name:
        raise ValueError(f"{what} must be text of 1 to {_LONGEST_NAME} bytes, not {name!r:.60}")


def one_handler(handlers: Mapping[str, Handler] | Handler) -> Handler:
    """A function for every task, from one such function or from a dict by task name.

    They are checked before the worker starts: later, a mistake would cost every job.
    """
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
