"""The query with which workers find their next job, and whether an index serves it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from psycopg import Connection, errors
from psycopg.sql import SQL, Composable, Identifier

from racekit.doctor.layout import Layout
from racekit.doctor.libraries import Library, sibling
from racekit.doctor.plans import Plan
from racekit.errors import RacekitError

_INDEX_KEYS = """
    SELECT array_agg(attname::text ORDER BY place), array_agg(flags & 1 = 1 ORDER BY place)
    FROM pg_index, unnest(indkey::int2[], indoption::int2[]) WITH ORDINALITY k(number, flags, place)
    JOIN pg_attribute ON attnum = number
    WHERE indrelid = %(table)s::regclass AND attrelid = indrelid AND flags IS NOT NULL
    GROUP BY indexrelid ORDER BY indexrelid
"""


@dataclass(frozen=True)
class Claim:
    sql: str
    whose: str | None
    """As in "your" or "River's". None if it is a guess."""
    is_served: bool | None
    """None if the plan does not show it."""
    index: str | None = None
    """The table, columns and predicate of an index that would serve it."""


def given(db: Connection[Any], sql: str, layout: Layout, parts: Collection[str]) -> Claim:
    try:
        plan = Plan(db, sql, layout, parts)
    except (errors.ProgrammingError, errors.DataError, errors.ProtocolViolation) as error:
        advice = "Give one statement, with values in place of its parameters."
        if isinstance(error, errors.InsufficientPrivilege):
            advice = "Give only its SELECT, without FOR UPDATE."
        reason = error.diag.message_primary
        raise RacekitError(f"cannot explain --claim: {reason}. {advice}") from None
    if not plan.reads_table:
        raise RacekitError(
            "--claim does not read this table. If it calls a function, give the query inside."
        )
    # The filter may pass nearly every row, or be all that sets the waiting ones apart.
    if plan.is_direct and not layout.state and plan.filters_whole_index:
        return Claim(sql, "your", None)
    return Claim(sql, "your", plan.is_direct)


def known(db: Connection[Any], table: str, layout: Layout, library: Library) -> Claim:
    table = sibling(table, library.claims_from)
    sql = f"SELECT * FROM {table} {library.claim} LIMIT 1"
    is_served = Plan(db, sql, layout).is_direct
    return Claim(sql, f"{library.name}'s", is_served, f"{table} {library.index}")


def guessed(db: Connection[Any], table: str, layout: Layout) -> Claim | None:
    """Workers are taken to want any order that an index gives to the waiting rows."""
    if not layout.sorts_on:
        return None
    where = SQL(" WHERE {}").format(layout.waiting) if layout.waiting else SQL("")

    def query(order: Composable) -> str:
        claim = SQL("SELECT * FROM {}{} ORDER BY {} LIMIT 1")
        return claim.format(SQL(table), where, order).as_string(db)

    likeliest = Identifier(layout.sorts_on[0])
    orders = [(layout.sorts_on[:1], likeliest), *_indexed_orders(db, table, layout)]
    served = [each for each in orders if Plan(db, query(each[1]), layout).is_direct]
    for columns, order in served:
        if layout.priority in (None, *columns):
            return Claim(query(order), None, True)
    if served:
        # Workers probably go by the priority, which this order leaves out.
        return Claim(query(served[0][1]), None, None)
    index = SQL("{} ({}){}").format(SQL(table), likeliest, where)
    return Claim(query(likeliest), None, False, index.as_string(db))


def _indexed_orders(
    db: Connection[Any], table: str, layout: Layout
) -> Iterator[tuple[list[str], Composable]]:
    for names, descending in db.execute(_INDEX_KEYS, {"table": table}).fetchall():
        if set(names) & set(layout.sorts_on):
            keys = (
                Identifier(name) + SQL(" DESC" if down else "")
                for name, down in zip(names, descending, strict=True)
                if name != layout.state
            )
            yield names, SQL(", ").join(keys)
