"""A job, as its handler gets it."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psycopg import Connection

    from racekit.queue.batch import Batch

DEFAULT_QUEUE = "default"
_LONGEST_NAME = 500


@dataclass(slots=True)
class Job:
    id: int
    task: str
    payload: Any
    attempt: int
    _batch: Batch = field(repr=False)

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
