"""What a scan found, and what it could not see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from racekit.findings import Finding
from racekit.rule.call_paths import ANY as ANY
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Place


class Rule(StrEnum):
    IN_TRANSACTION = "enqueue-in-transaction"
    """Inside a block, a request or a hook that holds a transaction."""
    BEFORE_COMMIT = "enqueue-before-commit"
    """Between a session's or a connection's write and its commit."""
    CALLERS_TRANSACTION = "callers-transaction"
    """In a receiver or a model's method, which any caller's transaction would break."""
    CALLBACK_CALLED = "callback-called"
    """`on_commit(task.delay(pk))`"""
    LOOP_VARIABLE = "loop-variable"
    """Commit callbacks that will each see the last value of a loop's variable."""
    WRONG_ALIAS = "wrong-alias"
    """The job waits for one database, and the write is on another."""


class DatabaseLayer(StrEnum):
    DJANGO = "Django"
    SESSION = "SQLAlchemy"
    CONNECTION = "connection"


@dataclass(frozen=True, slots=True)
class Call:
    """A call in the source. Its end tells it from the others that start on its line."""

    place: Place
    end_line: int
    end_column: int
    guessed: bool = False
    """What it reaches was chosen by name, since the source does not show the object's class."""
    through: str = ""
    """What stands between it and the next call, if not a plain call: `post_save`, `on_commit`."""


@dataclass(frozen=True, slots=True)
class Transaction:
    opened_at: Place | None
    """None for one that only a caller, or Django around a signal, would open."""
    words: str
    """What opened it, to follow "Opened by"."""
    name: str
    """The same for a baseline, as the guard would name it."""
    layer: DatabaseLayer
    alias: str | None = "default"
    """Django's. None if it is computed, and then `alias_code` is the expression, where known."""
    alias_code: str = ""
    commit: Place | None = None
    """The `commit()` call, or the block whose end commits. None for a decorator or a framework."""


@dataclass(slots=True)
class ScanEvidence:
    rule: Rule
    path: CallPath
    library: str
    calls: Sequence[Call]
    """From the transaction down to the enqueue, which is the last."""
    transaction: Transaction
    written_at: Place | None
    """One of the transaction's writes."""
    weight: int
    """2 if the job is given a row that was just written, 1 if it is given some key, else 0."""
    notes: Sequence[str] = ()
    """Whole sentences, such as why it is only a suspect."""
    allowed_because: str | None = None


ScanFinding = Finding[ScanEvidence]


class Unread(NamedTuple):
    file: str
    reason: str


@dataclass(slots=True)
class Scan:
    """Every file is named from the project's root."""

    files: Sequence[str]
    """The application's Python files, read or not."""
    unread: Sequence[Unread]
    """Files that could not be parsed, or in which a limit was passed."""
    enqueues: Sequence[Call]
    """Every enqueue, safe or not."""
    findings: Sequence[ScanFinding]
    """The worst first. Only `racekit.allow` in the code has set `allowed_because`."""
    calls_to: Mapping[str, Sequence[Call]]
    """The calls of each of the project's functions, by its `Place.name`."""
