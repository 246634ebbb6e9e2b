"""What one request, job or test has written, and the enqueues that the rule judges against it."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Hashable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from racekit.probes.callbacks import CommitHook
from racekit.probes.links import Link
from racekit.probes.publications import Publication
from racekit.probes.stacks import Call, Stack
from racekit.probes.transactions import Level, Transaction
from racekit.probes.units import Unit
from racekit.rule.allowing import Allowance


@dataclass(eq=False, slots=True)
class Write:
    order: int
    """Its place in `transactions.numbers`."""
    link: Link
    levels: tuple[Level, ...]
    """The innermost level of the connection, and of the session above it. None in autocommit."""
    table: str | None
    time: float = 0.0
    call: int = 0
    """Which call in the test function made it. 0 is any call, as in a request or a job."""
    arranged: bool = False
    """The test's own code made it, in a transaction that merely happened to be open."""
    # Only a write that follows an enqueue has these.
    sql: str = ""
    params: Any = None
    stack: Stack | None = None
    inside: Publication | None = None
    """The call of a project's own enqueue function that made it."""

    @property
    def undone(self) -> bool:
        return any(level.undone for level in self.levels)

    @property
    def is_the_job(self) -> bool:
        """A project's own enqueue function stores its job, unless it also hands one to a queue."""
        return self.inside is not None and all(part.stored_by for part in self.inside.parts)

    def chain_in(self, transaction: Transaction) -> list[Level]:
        """The levels around it in that transaction. Empty if it was made elsewhere."""
        return next((at.chain() for at in self.levels if at.transaction is transaction), [])


class Skipped(NamedTuple):
    """A transaction that production opens around a frame, and this test does not."""

    name: str
    aliases: frozenset[str]
    frame: Call


@dataclass(eq=False, slots=True)
class ObservedEnqueue:
    """An enqueue call, with the state of the code and its transactions just before it."""

    publication: Publication
    order: int
    time: float
    stack: Stack
    chains: list[list[Level]]
    """For each open transaction, its levels from the root down."""
    unflushed: dict[Link, list[tuple[str, str]]]
    allowances: tuple[Allowance, ...]
    waited_for: str | None = None
    """The alias of the commit callback that published it."""
    moved: bool = False
    """Its state is no longer that at the call, but that at a library's enqueue inside the call."""
    hook: CommitHook | None = None
    """The commit callback that the call registered, if it did."""
    # Only an enqueue in a test has these.
    call: int = 0
    ended_block: Level | None = None
    """The inner block that ended last."""
    skipped: Skipped | None = None
    hook_alias: str | None = None
    """It is what a commit callback on this alias would have published at once."""
    called_not_passed: bool = False
    """Its result went to `on_commit`, as in `on_commit(task.delay(7))`."""
    note: str = ""
    """For work that was handed over inside the process: what it went on to do."""

    @property
    def refused(self) -> bool:
        return self.publication.error is not None


class Journal:
    """This class is the journal of production code. The guard's adds what only tests have."""

    def __init__(self, unit: Unit | None) -> None:
        self.unit = unit
        self.kept: dict[Hashable, Write] = {}
        """Its writes, oldest first, by what makes two alike: the rule needs one of each sort."""
        self.staged: dict[tuple[Link, str], bool] = {}
        """For each table with changes in a session: whether the test's own code made them all."""
        self.endings: dict[Level, Stack] = {}
        """Where each transaction that was open at an enqueue was committed or rolled back."""

    @property
    def writes(self) -> list[Write]:
        return [write for write in self.kept.values() if not (write.inside and write.is_the_job)]

    def opened(self, level: Level) -> bool:
        """Whether this request, job or test opened the level itself."""
        return True

    def is_wrapper(self, level: Level) -> bool:
        """Whether the level is there only to undo a test, so that production would not have it."""
        return level.transaction.root.origin.test_case

    def application_level(self, chain: list[Level]) -> Level | None:
        """The outermost level that is not a wrapper."""
        if not chain[0].transaction.link.physical:
            # A test wraps the connection beneath a session, and never the session itself.
            return chain[0]
        for level in chain:
            if not self.is_wrapper(level):
                return level
        return None

    def writes_in(self, level: Level) -> list[Write]:
        """Those in the level, or in one inside it, whether or not they were undone."""
        writes, order = self.writes, attrgetter("order")
        start = bisect(writes, level.opened_at, key=order)
        end = bisect(writes, level.closed_at, key=order) if level.closed else len(writes)
        return [each for each in writes[start:end] if level in each.chain_in(level.transaction)]
