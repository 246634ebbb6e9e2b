"""What a strategy is, and what the lab lends it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from racekit.lab.scenario import Change, JobContext

if TYPE_CHECKING:
    from psycopg import Connection
    from psycopg.sql import Composed


class Call(Protocol):
    """One `enqueue(job, key, ...)`."""

    db: Connection[Any]
    """The caller's connection."""
    key: str
    message: str
    """Stands for the job and its arguments, wherever a strategy stores it."""
    message_id: str
    """In a worker: the id that the message was published with."""

    @property
    def change(self) -> Change:
        """The first that the job depends on."""

    @property
    def other_db(self) -> Connection[Any]:
        """A connection in autocommit mode that is not the caller's."""

    @property
    def change_is_committed(self) -> bool: ...

    @property
    def rows(self) -> list[Composed]:
        """For each row that the job depends on, the FROM and WHERE that find it."""

    def publish(self, *, delay: float = 0) -> None:
        """Hand the job to the broker."""

    def storing(self, db: Connection[Any]) -> AbstractContextManager[None]:
        """Wrap the INSERT of `message` into a job table, on `db` or `other_db`."""

    def run_inline(self) -> None: ...

    def is_ready(self, db: Connection[Any]) -> bool:
        """Read the job's row on `db`, and say whether it has the state that the job needs."""


class Poller(Protocol):
    """A worker or a relay that takes messages from a job table."""

    db: Connection[Any]
    """In autocommit mode."""
    other_db: Connection[Any]
    """One that outlives the poller's crash, and whose statements are not steps."""

    def perform(self, message: str) -> None:
        """Run the job on `db`, in the transaction that is open there, or else in its own."""

    def publish(self, message: str, message_id: str) -> None: ...


@dataclass
class Retry(Exception):
    delay: float


class Repeat(Exception):
    """This message has been acted on before."""


class Strategy:
    """Enqueues inside the transaction: the bug."""

    name = "direct"
    why_it_fails = "The broker is not part of the transaction."
    polled_by: Literal["worker", "relay"] | None = None
    """Who calls `poll`, for a strategy with a job table."""
    tables: tuple[str, ...] = ()
    """Those that `install` makes, which are emptied between schedules. The first has the jobs."""

    def install(self, db: Connection[Any]) -> None:
        """Called once, before the first schedule."""

    def enqueue(self, call: Call) -> None:
        call.publish()

    def poll(self, poller: Poller) -> bool:
        """Take a message from the job table and see it through. Returns whether there was one."""
        raise NotImplementedError

    def before_job(self, call: Call, job: JobContext, attempt: int) -> None:
        """Runs in the worker, and may raise `Retry` or `Repeat`."""
