"""Whether an index serves the query with which workers find their next job."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from psycopg import Connection, errors
from psycopg.sql import SQL, Composable, Identifier

from racekit.errors import RacekitError
from racekit.fixes.doctor.layout import Layout

_INDEX_KEYS = """
    SELECT array_agg(attname::text ORDER BY place), array_agg(flags & 1 = 1 ORDER BY place)
    FROM pg_index, unnest(indkey::int2[], indoption::int2[]) WITH ORDINALITY k(number, flags, place)
    JOIN pg_attribute ON attnum = number
    WHERE indrelid = %(oid)s AND attrelid = %(oid)s AND flags IS NOT NULL
    GROUP BY indexrelid ORDER BY indexrelid
"""
_PREDICATES = """
    SELECT relname::text, pg_get_expr(indpred, indrelid)
    FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indpred IS NOT NULL
"""
Node = dict[str, Any]


@dataclass(frozen=True)
class Claim:
    sql: str
    is_served: bool | None
    index: str | None = None
    """The columns and predicate of an index that would serve it."""


def given(db: Connection[Any], sql: str, parts: Collection[str], layout: Layout) -> Claim:
    """`parts` has the bare names of the table and its partitions, as a plan spells them."""
    try:
        plan = _explain(db, sql)
    except (errors.ProgrammingError, errors.DataError, errors.ProtocolViolation) as error:
        raise RacekitError(
            f"cannot explain --claim: {error.diag.message_primary}. "
            "Give one statement, with values in place of its parameters."
        ) from None
    if not _scans(plan, parts):
        raise RacekitError(
            "--claim does not read this table. If it calls a function, give the query inside."
        )
    served = _is_served(db, plan, parts, layout.state)
    if served and not layout.state and any("Filter" in scan for scan in _scans(plan, parts)):
        # The filter may pass nearly every row, or be all that sets the waiting ones apart.
        narrowed = dict(db.execute(_PREDICATES).fetchall())
        if not any("Index Cond" in n or n.get("Index Name") in narrowed for n in _nodes(plan)):
            return Claim(sql, None)
    return Claim(sql, served)


def inferred(
    db: Connection[Any], oid: int, table: str, parts: Collection[str], layout: Layout
) -> Claim | None:
    if layout.order is None:
        return None

    def query(order: Composable) -> str:
        claim = SQL("SELECT * FROM {}{} ORDER BY {} LIMIT 1")
        return claim.format(SQL(table), layout.where, order).as_string(db)

    for sql in map(query, (layout.order, *_indexed_orders(db, oid, layout))):
        if _is_served(db, _explain(db, sql), parts, layout.state):
            return Claim(sql, True)
    index = SQL("({}){}").format(layout.order, layout.where)
    return Claim(query(layout.order), False, index.as_string(db))


def _indexed_orders(db: Connection[Any], oid: int, layout: Layout) -> Iterator[Composable]:
    """The table's indexes tell more about the workers' order than its columns do."""
    for names, descending in db.execute(_INDEX_KEYS, {"oid": oid}).fetchall():
        if set(names) & set(layout.sorts_on):
            yield SQL(", ").join(
                Identifier(name) + SQL(" DESC" if down else "")
                for name, down in zip(names, descending, strict=True)
                if name != layout.state
            )


def _explain(db: Connection[Any], sql: str) -> Node:
    with db.transaction():
        # So that a table which is small today shows the plan that it could have tomorrow.
        db.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        # The binary protocol takes only one statement.
        explain = f"EXPLAIN (FORMAT JSON) {sql}".encode()
        plan: Node = db.execute(explain, binary=True).fetchall()[0][0][0]["Plan"]
    return plan


def _is_served(db: Connection[Any], plan: Node, parts: Collection[str], state: str | None) -> bool:
    predicates = dict(db.execute(_PREDICATES).fetchall())

    def wades(scan: Node) -> bool:
        if scan["Node Type"] == "Seq Scan":
            return True
        word = rf"\b{state}\b"
        if not state or not re.search(word, scan.get("Filter", "")):
            return False
        # Checking the state again costs nothing on a row that was found by its id.
        return not any(
            re.search(rf"{word}|\bid = ", node.get("Index Cond", ""))
            or re.search(word, predicates.get(node.get("Index Name"), ""))
            for node in _nodes(scan)
        )

    def sorts_table(node: Node) -> bool:
        # To sort a batch that a LIMIT has already cut is cheap.
        below = {each["Node Type"] for each in _nodes(node)}
        return node["Node Type"] == "Sort" and "Limit" not in below and bool(_scans(node, parts))

    return not any(map(wades, _scans(plan, parts))) and not any(map(sorts_table, _nodes(plan)))


def _scans(plan: Node, parts: Collection[str]) -> list[Node]:
    return [node for node in _nodes(plan) if node.get("Relation Name") in parts]


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)
