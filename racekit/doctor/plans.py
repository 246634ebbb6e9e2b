"""Reads a query's plan, to see whether it goes straight to the next waiting job."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from psycopg import Connection

from racekit.doctor.layout import RUNNING, Layout

_PREDICATES = """
    SELECT relname::text, pg_get_expr(indpred, indrelid)
    FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indpred IS NOT NULL
"""
Node = dict[str, Any]


class Plan:
    """`parts` has the bare names of the table and its partitions. With None, any table counts."""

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
        wades = any(map(self._wades, self._scans(self._root)))
        return not wades and not any(map(self._sorts_table, _nodes(self._root)))

    @property
    def filters_whole_index(self) -> bool:
        scans = self._scans(self._root)
        is_narrowed = any(self._narrowing(scan).strip() for scan in scans)
        return not is_narrowed and any("Filter" in scan for scan in scans)

    def _wades(self, scan: Node) -> bool:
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
        # Few jobs tie on a time, whereas a whole backlog can have one priority.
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
        # So that a table which is small today shows the plan that it could have tomorrow.
        db.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        db.execute(
            "SELECT set_config('enable_incremental_sort', %s::text, true)", [incremental_sort]
        )
        # A plan that needs what is switched off looks so costly that it would be compiled.
        db.execute("SET LOCAL jit = off")
        # The binary protocol takes only one statement.
        explain = f"EXPLAIN (FORMAT JSON) {sql}".encode()
        plan: Node = db.execute(explain, binary=True).fetchall()[0][0][0]["Plan"]
    return plan


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)
