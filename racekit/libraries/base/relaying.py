"""What the outbox's relay needs from a library: its tasks, and a publish that is confirmed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from racekit.errors import NotPublishedError, OutageError

# How long RabbitMQ may stay silent or block a publish. The batch's transaction is open meanwhile.
PATIENCE_SECONDS = 30.0


class TaskCall(NamedTuple):
    name: str
    task: Any
    """The library's own object, or None for another codebase's task."""
    args: list[Any]
    kwargs: dict[str, Any]
    id: str


class RelayTarget(ABC):
    """A client that the relay publishes through. It refuses one that would publish nothing."""

    in_memory = False

    @abstractmethod
    def __init__(self, client: Any) -> None: ...

    @abstractmethod
    def task_names(self) -> Iterable[str]:
        """The whole names that a short name may stand for."""

    @abstractmethod
    def task_named(self, name: str) -> Any:
        """The task with exactly this name, or None."""

    @abstractmethod
    def how_to_add(self, name: str) -> str:
        """Advice for a user whose task was not found."""

    @abstractmethod
    def publish(self, call: TaskCall) -> None:
        """Returns only when the broker has the message."""


def outage(error: BaseException) -> OutageError:
    return OutageError(
        f"the broker is out of reach or blocked, so the jobs stay in the table: {error!r}. "
        "Check its address, its login and its alarms."
    )


def refusal(reason: str) -> NotPublishedError:
    return NotPublishedError(f"the broker did not take the job, so it stays in the table: {reason}")


REJECTED = "its queue rejected it, as a full one does."
