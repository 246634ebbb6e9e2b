"""Which tables a statement can touch, from its words and what the catalog says."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from operator import or_

from racekit.lab.scheduling.steps import EVERYTHING, rows_of_table
from racekit.probes.sql import DATA_VERBS, Verb, commands, words

_ROW_LOCKS = {("for", "update"), ("for", "share"), ("for", "no"), ("for", "key")}
_SESSION_WORDS = {"set", "prepare", "listen", "declare", "reset", "discard", "create", "do", "call"}


JOB_TABLE, _RECEIVED = 1 << 200, 1 << 201
JOB_TABLE_PREFIXES = ("racekit_", "procrastinate_", "pgqueuer")


@dataclass(frozen=True, slots=True)
class Reach:
    reads: int
    locks: int
    opaque: bool
    """Whether it runs code or takes locks that the catalog does not describe."""
    names: frozenset[str]
    """Its words, with those of the views and functions that it uses."""
    alters_session: bool = False
    alters_schema: bool = False
    sets_isolation: bool = False
    checks_constraints: bool = False
    checks: frozenset[str] = frozenset()
    """The tables that a foreign key can make it look at."""


class Footprints:
    """A subclass fills in the facts."""

    def __init__(self) -> None:
        self._bits: dict[str, int] = {}
        self._definitions: dict[str, set[str]] = {}
        self._neighbours: set[tuple[str, str]] = set()
        self._facts: dict[str, set[str]] = defaultdict(set)
        self._cache: dict[str, Reach] = {}

    def bit(self, table: str) -> int:
        """The mask for the table and all of its rows."""
        if (bits := self._bits.get(table)) is None:
            return EVERYTHING
        return bits | rows_of_table((bits & -bits).bit_length() - 1)

    def reach(self, sql: str) -> Reach:
        if sql not in self._cache:
            self._cache[sql] = self._analyse(sql)
        return self._cache[sql]

    def _analyse(self, sql: str) -> Reach:
        tokens, parts = names_in(sql), commands(sql)
        pairs = set(itertools.pairwise(tokens))
        called = {name for name, following in pairs if following == "("}
        names = self._with_definitions(set(tokens))
        tables = names & self._bits.keys()
        if tokens[:2] == ["set", "constraints"]:
            return Reach(0, 0, False, frozenset(), checks_constraints=True)
        queue = _RECEIVED if "racekit_received" in names else JOB_TABLE
        queue *= any(name.startswith(JOB_TABLE_PREFIXES) for name in names)
        if queue and not tables:
            return Reach(queue, queue, False, frozenset(names))
        writes = any(part.verb is Verb.WRITE for part in parts)
        locking = writes or bool(pairs & _ROW_LOCKS)
        if writes:
            tables = self._with_neighbours(tables)
        unknown_kind = any(
            part.verb is Verb.OTHER or (part.verb is Verb.WRITE and not part.counts_rows)
            for part in parts
        )
        opaque = bool(
            unknown_kind
            or (len(parts) > 1 and any(part.verb not in DATA_VERBS for part in parts))
            or names & self._facts["opaque"]
            or called & self._facts["volatile"]
            or (writes and tables & self._facts["triggered"])
            or any(name.startswith("pg_") for name in names if parts[0].verb in DATA_VERBS)
        )
        mask = EVERYTHING if opaque else reduce(or_, map(self.bit, tables), queue)
        return Reach(
            reads=mask,
            locks=mask if locking or opaque else 0,
            opaque=opaque,
            names=frozenset(names),
            alters_session=opaque
            and (
                bool(_SESSION_WORDS & set(tokens[:1]))
                or len(parts) > 1
                or any("advisory" in name or name == "set_config" for name in names)
            ),
            alters_schema=writes and bool(names & {"create", "alter", "drop", "refresh"}),
            sets_isolation=("isolation", "level") in pairs,
            checks=frozenset(tables),
        )

    def _with_definitions(self, names: set[str]) -> set[str]:
        while more := set().union(*(self._definitions.get(name, ()) for name in names)) - names:
            names |= more
        return names

    def _with_neighbours(self, tables: set[str]) -> set[str]:
        """Add the tables linked by foreign keys, which lock one way and cascade the other."""
        while more := {t for pair in self._neighbours if tables & set(pair) for t in pair} - tables:
            tables = tables | more
        return tables


def names_in(sql: str) -> list[str]:
    return [word.removeprefix('"') for word in words(sql)]
