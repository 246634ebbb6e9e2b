"""The outbox's relay: a handler that publishes each job to a broker."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches
from fnmatch import fnmatchcase
from inspect import isawaitable
from typing import Any

from racekit.deferral import waiting
from racekit.deferral.auto_defer import enqueue_now
from racekit.errors import NotPublishedError
from racekit.libraries import LIBRARIES, clients_in_words, library_of, publishes_when_called
from racekit.libraries.base import RelayTarget, TaskCall
from racekit.queue.job import Handler, Job, require_handler


def relay_to(broker: Any, *, external: Collection[str] = ()) -> Relay:
    """A handler for a `Worker`, from a Celery app, an RQ queue, a Dramatiq broker or a function.

    A payload that is a list becomes the task's arguments, and a dict its keyword arguments. The
    job's `message_id` becomes the task's id. A function gets the `Job` itself.

    A job whose task this codebase does not have stays in the table. `external` has the names of
    another codebase's tasks, with wildcards if need be, and those are published as they are.
    """
    patterns = [external] if isinstance(external, str) else list(external)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError('external needs the tasks\' names, as in external=["billing.*"]')
    if make_target := library_of(broker).relay:
        target = make_target(broker)
        return Relay(_TaskPublisher(target, patterns), in_memory=target.in_memory)
    if not publishes_when_called(broker):
        clients = clients_in_words(library for library in LIBRARIES if library.relay)
        raise TypeError(f"a relay needs {clients} or a function, not {broker!r:.60}")
    if patterns:
        raise ValueError("a function gets every job whatever its name, so leave external out")
    require_handler("the relay's function", broker)
    return Relay(broker)


class Relay:
    """A handler that has finished only when the broker has the job.

    Nothing in it is deferred to the batch's commit, since a publish that failed then would have
    no job left to retry. `in_memory` says that the broker ends with this process.
    """

    def __init__(self, publish: Handler, *, in_memory: bool = False) -> None:
        self._publish, self.in_memory = publish, in_memory

    def __call__(self, job: Job) -> object:
        with enqueue_now(), waiting.outside_open_transactions():
            result = self._publish(job)
        return self._finish(result) if isawaitable(result) else result

    async def _finish(self, result: object) -> object:
        with enqueue_now(), waiting.outside_open_transactions():
            while isawaitable(result):
                result = await result
        return result


class _TaskPublisher:
    """Turns a job into the call of a task that a worker will know."""

    def __init__(self, broker: RelayTarget, external: list[str]) -> None:
        self._broker, self._external = broker, external

    def __call__(self, job: Job) -> None:
        name, task = self._resolve(job.task)
        self._broker.publish(TaskCall(name, task, *_arguments(job.payload), job.message_id))

    def _resolve(self, name: str) -> tuple[str, Any]:
        """The task's whole name, and the task itself unless it is another codebase's."""
        if (task := self._broker.task_named(name)) is not None or name in self._external:
            return name, task
        fitting = sorted(whole for whole in self._broker.task_names() if whole.endswith(f".{name}"))
        is_external = any(fnmatchcase(name, pattern) for pattern in self._external)
        if is_external and not fitting:
            return name, None
        if len(fitting) == 1 and not is_external:
            return fitting[0], self._broker.task_named(fitting[0])
        if len(fitting) > 1 or is_external:
            choices = " or ".join([*fitting, "another codebase's task"] if is_external else fitting)
            raise NotPublishedError(
                f"the task name {name!r} could mean {choices}, so the job stays in the table. "
                f"Enqueue it by its whole name, or pass --external {name} to send it as it is."
            )
        raise NotPublishedError(
            f"the relay knows no task named {name!r}, so the job stays in the table. "
            f"{self._suggestion(name)}{self._broker.how_to_add(name)} "
            f"If it is another codebase's, pass --external {name}"
        )

    def _suggestion(self, name: str) -> str:
        by_last_part = {whole.rpartition(".")[2]: whole for whole in self._broker.task_names()}
        close = get_close_matches(name.rpartition(".")[2], by_last_part, n=1)
        return f"The closest is {by_last_part[close[0]]!r}. " if close else ""


def _arguments(payload: object) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(payload, dict):
        return [], payload
    if isinstance(payload, list):
        return payload, {}
    return [] if payload is None else [payload], {}
