"""What happened, as plain data. An event never carries a verdict."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from enum import StrEnum

TRACE_VERSION = 1


class EventKind(StrEnum):
    BEGIN = "begin"
    WRITE = "write"
    READ = "read"
    SAVEPOINT = "savepoint"
    RELEASE = "release"
    ROLLBACK_TO = "rollback-to"
    COMMIT = "commit"
    ROLLBACK = "rollback"
    OUTCOME_UNKNOWN = "outcome-unknown"
    ENQUEUE_REQUESTED = "enqueue-requested"
    PUBLISHED = "published"
    START = "start"
    EFFECT = "effect"
    FINISH = "finish"
    CRASH = "crash"
    END_OF_RUN = "end-of-run"
    OBSERVED = "observed"
    SKIP = "skip"


@dataclass(frozen=True, slots=True, order=True)
class Site:
    """A line of a source file or of a log."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def as_json(self) -> dict[str, object]:
        return {"file": self.file, "line": self.line}


@dataclass(frozen=True, slots=True)
class Event:
    """One line of a causal log. docs/formats.md says which kinds carry which fields."""

    kind: EventKind
    process: str | None = None
    """Names one sequence of events. The ids below, except `job_id`, are unique within it."""
    seq: int | None = None
    """The position in that sequence, from 1 and with no gaps."""
    time: str | None = None
    """ISO 8601 with a zone. A lab trace has none: there, `seq` is the time."""
    host: str | None = None
    actor: str | None = None
    """The request, or the attempt at a job, whose code was running."""
    connection: str | None = None
    transaction: str | None = None
    """The transaction that was open on the connection, if any."""
    savepoint: str | None = None
    table: str | None = None
    job: str | None = None
    job_id: str | None = None
    attempt: int | None = None
    entity: str | None = None
    """A row, such as `order=4821`."""
    state: str | None = None
    """The entity's state: as written, as observed, or as an enqueued job needs it."""
    effect: str | None = None
    expects: tuple[str, ...] | None = None
    """The effects that an enqueued job should have, once each."""
    outcome: str | None = None
    detail: str | None = None
    """Words for the reader: a statement, an error, the reason for a skip."""
    site: Site | None = None
    took: int | None = None
    """For a read or a commit: the microseconds from just before it was sent until `time`."""
    locking: bool | None = None
    """For a read: whether it waits for uncommitted writes, as FOR UPDATE does."""

    def to_json(self) -> str:
        """One line of a trace. Each line has the version, so any part of a log can be read."""
        record: dict[str, object] = {"racekit": TRACE_VERSION, "event": self.kind}
        for name in _OPTIONAL_FIELDS:
            value = getattr(self, name)
            if value is not None:
                record[name] = str(value) if name == "site" else value
        return json.dumps(record)


_OPTIONAL_FIELDS = tuple(field.name for field in fields(Event) if field.name != "kind")
