"""What a run left behind, as rows and messages, in a form that two runs can be compared in."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from psycopg.pq import ExecStatus
from psycopg.sql import SQL

from racekit.errors import RacekitError
from racekit.lab.scenario import Message
from racekit.lab.setup.environment import Environment

WRITTEN, GONE, SENT = "row", "old row", "message"
_SHOWN = 3
_UUID = re.compile(r'"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"')
_CLOCK = re.compile(r"\d\d:\d\d|\d{10}")
_RELATIONS = """
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = %s AND relname !~ '^racekit_' AND nspname !~ '^(pg_|information_schema$)'
      AND (NOT %s OR nspname = current_schema())
      AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
    ORDER BY c.oid
"""


class Fact(NamedTuple):
    """A row that a run wrote, a first row that it changed or deleted, or a message that it sent."""

    what: str
    place: str
    fields: tuple[tuple[str, str], ...]
    """Each value as JSON. A value inside an object is a field of its own."""

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.fields if value[0] != "*")
        return f"{self.place} {self.what}" + (f" ({values})" if values else "")


Ending = tuple[Fact, ...]
"""Sorted. A run that changed nothing and sent nothing has an empty one."""
Field = tuple[str, str, str]
"""A fact's `what` and `place`, and the name of one of its fields."""


class Tables:
    """The script's own tables. Make this while they have their first rows."""

    def __init__(self, env: Environment) -> None:
        self._db = db = env.observer
        self._names, self._sequences = (
            [name for (name,) in db.execute(_RELATIONS, [kind, env.scratch.shared])]
            for kind in "rS"
        )
        self._env = env
        self._prepared: dict[tuple[str, ...], bytes] = {}
        self._filled = [name for name in self._names if name in env.tables.filled]
        self._first = self._rows(self._filled)
        self._first_positions = self._positions()

    def ending(self, sent: Iterable[Message]) -> Ending:
        # Of hundreds of tables, few are ever written.
        in_use = set(self._env.tables.in_use())
        names = [name for name in self._names if name in in_use]
        rows = self._rows(names)
        first = Counter({row: n for row, n in self._first.items() if row[0] in in_use})
        facts = [
            *self._facts(WRITTEN, rows - first),
            *self._facts(GONE, first - rows),
            *(Fact(SENT, message.channel, tuple(sorted(_fields(message)))) for message in sent),
        ]
        return tuple(sorted(facts))

    def first_rows(self) -> Ending:
        return tuple(self._facts(WRITTEN, self._first))

    def first_texts(self) -> set[str]:
        """Each value of the first rows as the server sends it, spelled as in a job's answer."""
        results = (self._db.pgconn.exec_(f"TABLE {name}".encode()) for name in self._filled)
        return {
            repr(result.get_value(row, column))
            for result in results
            for row in range(result.ntuples)
            for column in range(result.nfields)
        }

    def used_sequences(self) -> list[str]:
        now = self._positions()
        return [name for name in self._sequences if now[name] != self._first_positions[name]]

    def _positions(self) -> dict[str, object]:
        query = "SELECT s, pg_sequence_last_value(s::regclass) FROM unnest(%s::text[]) s"
        return dict(self._db.execute(SQL(query), [self._sequences]).fetchall())

    def _rows(self, names: Sequence[str]) -> Counter[tuple[str, bytes]]:
        with self._db.lock:
            result = self._db.pgconn.exec_prepared(self._query(tuple(names)), [])
        if result.status != ExecStatus.TUPLES_OK:
            raise RacekitError(f"cannot read the final rows: {result.get_error_message()}")
        return Counter(
            (names[int(result.get_value(row, 0) or 0)], bytes(result.get_value(row, 1) or b""))
            for row in range(result.ntuples)
        )

    def _query(self, names: tuple[str, ...]) -> bytes:
        if names not in self._prepared:
            selects = (
                f"SELECT {number}, row_to_json(racekit_row.*) FROM ONLY {name} racekit_row"
                for number, name in enumerate(names)
            )
            query = " UNION ALL ".join(selects) or "SELECT WHERE false"
            self._prepared[names] = f"racekit_ending_{id(self)}_{len(self._prepared)}".encode()
            self._db.pgconn.prepare(self._prepared[names], query.encode())
        return self._prepared[names]

    def _facts(self, what: str, rows: Counter[tuple[str, bytes]]) -> Iterator[Fact]:
        for name, row in rows.elements():
            # A float would round a long numeric.
            yield Fact(what, name, tuple(_fields(json.loads(row, parse_float=str))))


class Noise:
    """The fields that differ between two runs of the same steps: clocks, random ids, sequences."""

    def __init__(self, first_rows: Callable[[], Ending]) -> None:
        self._first_rows = first_rows
        self._steady: dict[Field, set[str]] = {}
        """For each such field, the values that are no noise."""
        self._ids: set[Field] = set()

    def learn(self, one: Ending, other: Ending, *, shifted: bool = False) -> None:
        """`shifted` says that in the other run a sequence gave numbers of five digits or more."""
        if [fact[:2] for fact in one] != [fact[:2] for fact in other]:
            return
        ours, theirs = _values(one), _values(other)
        for field, values in ours.items():
            new = theirs[field] - values
            if values == theirs[field]:
                continue
            if shifted and not (new and all(re.search(r"\d{5}", value) for value in new)):
                continue
            if field not in self._steady:
                # Two runs can share a second of the clock by chance.
                shared = {value for value in values if not _CLOCK.search(value)}
                self._steady[field] = shared | _values(self._first_rows())[field]
            self._steady[field] -= values ^ theirs[field]
            if shifted or (new and all(map(_UUID.fullmatch, new))):
                self._ids.add(field)

    def without(self, ending: Ending) -> Ending:
        if not self._steady:
            return ending
        uses = Counter((*fact[:2], *pair) for fact in ending for pair in fact.fields)

        def blurred(field: Field, value: str) -> str:
            if field not in self._steady or value == "null" or value in self._steady[field]:
                return value
            # Two mails for one new id are not the same as one mail for each of two.
            return f"*{uses[*field, value]}" if field in self._ids else "*"

        return tuple(
            sorted(
                Fact(what, place, tuple((k, blurred((what, place, k), v)) for k, v in fields))
                for what, place, fields in ending
            )
        )


def contrast(ending: Ending, references: Iterable[Ending]) -> str:
    """How an ending differs from the nearest of the others, in words."""
    ours = Counter(ending)
    theirs = min(map(Counter, references), key=lambda it: ((it - ours) + (ours - it)).total())
    lacks, extra = theirs - ours, ours - theirs
    # An old row that is not gone is still there, as it was at first.
    has = [f._replace(what=WRITTEN) for f in lacks.elements() if f.what == GONE]
    has += [fact for fact in extra.elements() if fact.what != GONE]
    misses = [fact for fact in lacks.elements() if fact.what != GONE]
    misses += [f._replace(what=WRITTEN) for f in extra.elements() if f.what == GONE]
    parts = (f"{verb} {_listed(them)}" for verb, them in (("has", has), ("lacks", misses)) if them)
    return f"It {', and '.join(parts)}."


def _listed(facts: list[Fact]) -> str:
    more = f" and {len(facts) - _SHOWN} more" if len(facts) > _SHOWN else ""
    return ", ".join(f"the {fact}" for fact in facts[:_SHOWN]) + more


def _fields(values: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _fields(value, f"{prefix}{name}.")
        else:
            try:
                text = json.dumps(value, default=str, ensure_ascii=False)
            except (TypeError, ValueError):
                text = repr(value)
            yield f"{prefix}{name}", text


def _values(ending: Ending) -> defaultdict[Field, set[str]]:
    values: defaultdict[Field, set[str]] = defaultdict(set)
    for what, place, fields in ending:
        for name, value in fields:
            values[what, place, name].add(value)
    return values
