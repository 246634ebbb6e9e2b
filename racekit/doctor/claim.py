"""The query with which workers find their next job, and whether an index serves it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from psycopg import Connection, errors
from psycopg.sql import SQL, Composable, Identifier

from racekit.doctor.layout import RUNNING, Layout, Library, sibling
from racekit.errors import RacekitError

_INDEX_KEYS = """
    SELECT array_agg(attname::text ORDER BY place), array_agg(flags & 1 = 1 ORDER BY place)
    FROM pg_index, unnest(indkey::int2[], indoption::int2[]) WITH ORDINALITY k(number, flags, place)
    JOIN pg_attribute ON attnum = number
    WHERE indrelid = %(table)s::regclass AND attrelid = indrelid AND flags IS NOT NULL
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
    whose: str | None
    """As in "your" or "River's". None if it is a guess."""
    is_served: bool | None
    """None if the plan does not show it."""
    index: str | None = None
    """The table, columns and predicate of an index that would serve it."""


class QueryPlan:
    """The plan of a claim, read to see whether it goes straight to the next waiting job.

    `parts` has the bare names of the table and its partitions. With None, any table counts.
    """

    def __init__(
        self, db: Connection[Any], sql: str, layout: Layout, parts: Collection[str] | None = None
    ) -> None:
        self._layout, self._parts = layout, parts
        self._predicates = dict(db.execute(_PREDICATES).fetchall())
        self._root = _explain(db, sql, incremental_sort=False)
        if not self.is_direct:
            self._root = _explain(db, sql, incremental_sort=True)

    @property
    def reads_table(self) -> bool:
        return bool(self._scans(self._root))

    @property
    def is_direct(self) -> bool:
        reads_others = any(map(self._reads_other_rows, self._scans(self._root)))
        return not reads_others and not any(map(self._sorts_table, _nodes(self._root)))

    @property
    def filters_whole_index(self) -> bool:
        scans = self._scans(self._root)
        is_narrowed = any(self._narrowing(scan).strip() for scan in scans)
        return not is_narrowed and any("Filter" in scan for scan in scans)

    def _reads_other_rows(self, scan: Node) -> bool:
        if scan["Node Type"] == "Seq Scan":
            return True
        if not self._layout.state:
            return False
        state = rf"\b{re.escape(self._layout.state)}\b"
        # Checking the state again costs nothing on a row that was found by its id.
        is_narrowed = re.search(rf"{state}|\bid = ", self._narrowing(scan))
        return not is_narrowed and bool(re.search(state, scan.get("Filter", "")))

    def _sorts_table(self, node: Node) -> bool:
        if node["Node Type"] not in ("Sort", "Incremental Sort"):
            return False
        # An incremental sort only orders the rows that tie on the index's columns. That is cheap
        # for a time, which few jobs share, but a whole backlog can share one priority.
        presorted = [
            key for text in node.get("Presorted Key", ()) for key in re.findall(r"\w+", text)
        ]
        if any(self._layout.columns.get(key, "").startswith("timestamp") for key in presorted):
            return False
        # To sort a batch that a LIMIT has already cut is cheap.
        is_cut = any(each["Node Type"] == "Limit" for each in _nodes(node))
        return not is_cut and not all(map(self._finds_running_jobs, self._scans(node)))

    def _finds_running_jobs(self, scan: Node) -> bool:
        """A claim may also look for abandoned jobs, of which there are no more than workers."""
        values = {value.lower() for value in re.findall(r"'(\w+)'", self._narrowing(scan))}
        return bool(values) and values <= RUNNING

    def _narrowing(self, scan: Node) -> str:
        """The conditions that the scan's indexes apply, before any row is read."""
        return " ".join(
            f"{node.get('Index Cond', '')} {self._predicates.get(node.get('Index Name'), '')}"
            for node in _nodes(scan)
        )

    def _scans(self, root: Node) -> list[Node]:
        scans = [node for node in _nodes(root) if "Relation Name" in node]
        return [s for s in scans if self._parts is None or s["Relation Name"] in self._parts]


def _explain(db: Connection[Any], sql: str, *, incremental_sort: bool) -> Node:
    with db.transaction(force_rollback=True):
        # PostgreSQL scans and sorts a small table even if it has an index. Forbid both, to see
        # the plan that the table would have once it is large.
        db.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        db.execute(
            "SELECT set_config('enable_incremental_sort', %s::text, true)", [incremental_sort]
        )
        # A plan that must scan or sort anyway now has a huge cost, which would set off the JIT.
        db.execute("SET LOCAL jit = off")
        # The binary protocol takes only one statement.
        explain = f"EXPLAIN (FORMAT JSON) {sql}".encode()
        plan: Node = db.execute(explain, binary=True).fetchall()[0][0][0]["Plan"]
    return plan


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)


def given(db: Connection[Any], sql: str, layout: Layout, parts: Collection[str]) -> Claim:
    try:
        plan = QueryPlan(db, sql, layout, parts)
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
    # With no known status column, the plan cannot show whether its filter drops few rows or most.
    if plan.is_direct and not layout.state and plan.filters_whole_index:
        return Claim(sql, "your", None)
    return Claim(sql, "your", plan.is_direct)


def known(db: Connection[Any], table: str, layout: Layout, library: Library) -> Claim:
    table = sibling(table, library.claims_from)
    sql = f"SELECT * FROM {table} {library.claim} LIMIT 1"
    is_served = QueryPlan(db, sql, layout).is_direct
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
    served = [each for each in orders if QueryPlan(db, query(each[1]), layout).is_direct]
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
