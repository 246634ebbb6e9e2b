"""Narrows a statement's footprint from tables to rows, where that can be known.

A table's mask has a bit for each of its rows that a trial names. The whole mask stands for any
row, so it conflicts with each of them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from uuid import UUID

from racekit.lab.scheduling.simple_sql import SimpleStatement, Value, parse
from racekit.lab.scheduling.steps import EVERYTHING, ROW_BITS

if TYPE_CHECKING:
    from psycopg.pq.abc import PGconn

# In these types, equal values are easy to recognise. In others, 1.0 may be 1 and 'A' may be 'a'.
_FAMILIES = {
    **dict.fromkeys(["int2", "int4", "int8", "int", "integer", "smallint", "bigint"], "integer"),
    **dict.fromkeys(["text", "varchar"], "text"),
    "uuid": "uuid",
}
_INTEGER = re.compile(r"-?[0-9]{1,19}")
Known = Mapping[str, Hashable]
"""The values of columns, with None for one that is unknown."""


@dataclass(frozen=True)
class PlainTable:
    """A row of `plain_table.sql`."""

    name: str
    types: dict[str, str]
    counters: list[str]
    """The columns that draw from a sequence."""
    unique: list[list[str]]
    parents: list[dict[str, Any]]
    has_children: bool

    @cached_property
    def references(self) -> list[str]:
        return [column for parent in self.parents for column in parent["columns"].values()]

    @cached_property
    def key(self) -> list[str]:
        """What tells its rows apart. Any columns would be sound, if all statements use the same."""
        return self.unique[0] if self.unique else (self.references or list(self.types))[:1]

    @cached_property
    def constrained(self) -> set[str]:
        return set(self.key).union(self.references, self.counters, *self.unique)

    def comparable(self, column: str, value: object) -> Hashable:
        """The same for any two values that the server takes for equal, or None if unknown."""
        family = _FAMILIES.get(self.types.get(column, ""))
        if family == "integer" and isinstance(value, int) and not isinstance(value, bool | Enum):
            return int(value)
        if family == "uuid" and isinstance(value, UUID):
            return value.hex
        if type(value) is not str:
            return None
        if family == "integer":
            return int(value) if _INTEGER.fullmatch(value) else None
        if family == "uuid":
            return re.sub("[-{}]", "", value).lower()
        # A varchar(n) drops the spaces that do not fit.
        return value.rstrip(" ") if family == "text" else None


def plain_table(pgconn: PGconn, name: str) -> PlainTable | None:
    """libpq is asked directly, so that no probe sees the query."""
    query = files(__package__).joinpath("plain_table.sql").read_bytes()
    result = pgconn.exec_params(query, [name.encode()])
    found = result.get_value(0, 0) if result.ntuples else None
    return PlainTable(**json.loads(found)) if found else None


class Rows:
    """The rows that one trial has named.

    They are numbered as they turn up, and not by their keys. The search compares steps of
    different trials, in which the same row can have another random key.
    """

    def __init__(
        self, table: Callable[[str], PlainTable | None], mask: Callable[[str], int]
    ) -> None:
        self._table, self._mask = table, mask
        self._numbers: dict[str, dict[Hashable, int]] = {}
        self._updated: dict[Hashable, int] = {}

    def touched(self, sql: str, params: object, actor: Hashable) -> tuple[int, int] | None:
        """What the statement reads and what it locks, or None if that cannot be known."""
        statement = parse(sql)
        if statement is None or (table := self._table(statement.table)) is None:
            if "update" in sql.lower():
                self._updated[actor] = EVERYTHING
            return None
        if statement.verb == "insert":
            mask = self._inserted(table, statement, params)
        else:
            mask = self._row(table, table.key, _known(table, statement.equal.items(), params))
        if statement.verb == "update":
            # The second update of a row checks its foreign keys again, which locks its parents.
            again = table.parents and self._updated.get(actor, 0) & mask
            self._updated[actor] = self._updated.get(actor, 0) | mask
            if again or not table.constrained.isdisjoint(statement.assigned):
                return None
        # A delete can cascade, and it frees values in unique indexes that it does not name.
        if statement.verb == "delete" and (table.has_children or len(table.unique) > 1):
            return None
        return None if mask < 0 else (mask, mask if statement.locks else 0)

    def named(self, name: str, key: Mapping[str, object]) -> int | None:
        """The rows that have these values."""
        if (table := self._table(name)) is None:
            return None
        return self._row(table, table.key, {c: table.comparable(c, v) for c, v in key.items()})

    def _inserted(self, table: PlainTable, statement: SimpleStatement, params: object) -> int:
        given = zip(statement.assigned or table.types, statement.row, strict=False)
        known, mask = _known(table, given, params), 0
        for columns in table.unique or [table.key]:
            mask |= self._row(table, columns, known)
        # Which of two inserts gets the lower number depends on their order.
        if any(known.get(column) is None for column in table.counters):
            mask |= self._mask(table.name)
        for reference in table.parents:
            if (parent := self._table(reference["table"])) is None:
                return EVERYTHING
            theirs = {
                there: known.get(here)
                for there, here in reference["columns"].items()
                if _FAMILIES.get(parent.types[there]) == _FAMILIES.get(table.types[here])
            }
            mask |= self._row(parent, parent.key, theirs)
        return mask

    def _row(self, table: PlainTable, columns: list[str], known: Known) -> int:
        whole, values = self._mask(table.name), tuple(map(known.get, columns))
        if whole < 0 or None in values:
            return whole
        numbers = self._numbers.setdefault(table.name, {})
        number = numbers.setdefault((*columns, *values), len(numbers))
        # Rows share bits when there are many, which costs orders and hides none.
        return 1 << (whole.bit_length() - 1 - number % ROW_BITS)


def _known(table: PlainTable, given: Iterable[tuple[str, Value | None]], params: object) -> Known:
    known = {}
    for column, value in given:
        family = _FAMILIES.get(table.types.get(column, ""))
        if value and (value.cast is None or _FAMILIES.get(value.cast) == family):
            known[column] = table.comparable(column, _bound(value, params))
    return known


def _bound(value: Value, params: object) -> object:
    """Under `executemany` this gives a whole row or nothing, and neither passes for a key."""
    if value.source == "literal":
        return value.text
    if value.source == "name":
        return params.get(value.text) if isinstance(params, Mapping) else None
    position = int(value.text)
    return params[position] if isinstance(params, list | tuple) and position < len(params) else None
