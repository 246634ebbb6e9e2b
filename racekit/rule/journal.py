"""What one request, job or test did, kept until it ends and can be judged."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from racekit.probes.hooks import CommitHook
from racekit.probes.links import Link
from racekit.probes.publications import Publication
from racekit.probes.stacks import Stack
from racekit.probes.transactions import Level
from racekit.probes.units import Unit
from racekit.rule.allowing import Allowance


class Opening(NamedTuple):
    """The note on a level."""

    unit: Unit | None
    stack: Stack
    order: int


@dataclass(slots=True)
class Write:
    order: int
    call: int
    """Which call of the test made it. All of a request or a job is one call."""
    link: Link
    levels: list[Level]
    """The innermost level of the connection, and of the session above it."""
    table: str | None
    arranged: bool
    """The test's own code made it, in a transaction that merely happened to be open."""
    sql: str = ""
    params: Any = None
    stack: Stack = field(default_factory=list)


class Skipped(NamedTuple):
    """A transaction that production opens around a frame, and this test does not."""

    name: str
    aliases: frozenset[str]
    frame: tuple[Any, int]


@dataclass(eq=False, slots=True)
class ObservedEnqueue:
    publication: Publication
    order: int
    call: int
    stack: Stack
    chains: list[list[Level]]
    """For each open transaction, its levels from the root down."""
    allowances: tuple[Allowance, ...]
    unflushed: dict[Link, list[tuple[str, str]]]
    ended_block: Level | None
    """The inner block that ended last."""
    skipped: Skipped | None = None
    carriers: set[Link] = field(default_factory=set)
    """The connections on which the queue stored the job."""
    hook_alias: str | None = None
    """It is what a commit callback on this alias would have published at once."""
    called_not_passed: bool = False

    @property
    def refused(self) -> bool:
        return self.publication.error is not None


@dataclass(eq=False, slots=True)
class Registration:
    hook: CommitHook
    order: int
    stack: Stack
    level: Level | None
    cells: dict[str, tuple[Any, object]]
    """The callback's closure: each variable's cell, and its value at registration."""
    saved_instances: list[Any]
    deleted: str | None = None


@dataclass(eq=False)
class Journal:
    unit: Unit
    test_frame: FrameType | None = None
    writes: list[Write] = field(default_factory=list)
    writes_under: dict[Level, list[Write]] = field(default_factory=dict)
    write_keys: set[tuple[object, ...]] = field(default_factory=set)
    staged: dict[tuple[Link, str], bool] = field(default_factory=dict)
    """For each table with changes in a session: whether the test's own code made them all."""
    sightings: list[ObservedEnqueue] = field(default_factory=list)
    held_by_wrapper: list[ObservedEnqueue] = field(default_factory=list)
    """What commit callbacks would have published at once, but for the test's wrapper."""
    repeats: Counter[tuple[object, ...]] = field(default_factory=Counter)
    registrations: list[Registration] = field(default_factory=list)
    outstanding: list[Registration] = field(default_factory=list)
    """Callbacks of the test's requests and jobs, which the test may yet run."""
    handed_over: bool = False
    """Whether its callbacks are among a test's outstanding ones."""
    endings: dict[Level, Stack] = field(default_factory=dict)
    ended_block: Level | None = None
    rolled_back: list[Level] = field(default_factory=list)
