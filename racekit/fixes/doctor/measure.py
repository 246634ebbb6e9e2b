"""Takes a jobs table's measurements. The session is read-only, and no row is locked."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from psycopg import Connection
from psycopg.rows import dict_row
from psycopg.sql import SQL, Composable, Identifier

from racekit.errors import RacekitError
from racekit.fixes.doctor import layout as layouts
from racekit.fixes.doctor.vacuum import Autovacuum

_SAMPLED_BYTES = 200e6
_JOB_TYPES = 50
_CANDIDATES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'p') AND NOT relispartition
      AND relname ~ '(jobs|pgqueuer|outbox|tasks?)$'
      AND relname NOT IN ('racekit_dead_jobs', '_private_tasks') ORDER BY 1
"""


@dataclass(frozen=True)
class Measurements:
    table: str
    rows: float
    dead: float
    width: float
    indexes: int
    jobs_per_second: float
    dead_per_second: float
    autovacuum: Autovacuum
    job_types: list[str]
    finished_rows: int | None
    claim: str | None
    claim_is_served: bool | None
    suggested_index: str | None
    holders: list[dict[str, Any]]


def measure(
    db: Connection[Any],
    table: str | None,
    *,
    seconds: float,
    old_seconds: float = 60,
    claim: str | None = None,
    wait: Callable[[float], object] = time.sleep,
) -> Measurements:
    """`db` is in autocommit mode: a transaction would hold vacuum back, and freeze statistics."""
    db.execute("SET default_transaction_read_only = on; SET statement_timeout = '60s'")
    db.execute("SET lock_timeout = '2s'")
    oid, name = _find(db, table)
    first, started = _rows(db, "table", oid=oid)[0], time.monotonic()
    wait(seconds)
    last, elapsed = _rows(db, "table", oid=oid)[0], time.monotonic() - started

    share = min(1.0, _SAMPLED_BYTES / max(last["bytes"], 1))
    # The server spelled and quoted this name.
    relation = SQL(name)
    sample = SQL("{} TABLESAMPLE SYSTEM ({})").format(relation, share * 100)
    columns = [
        c.name for c in db.execute(SQL("TABLE {} LIMIT 0").format(relation)).description or ()
    ]
    status = layouts.status_column(columns)
    statuses = _values(db, sample, status) + _labels(db, oid, status)
    layout = layouts.layout_of(columns, statuses)
    finished = None
    if layout.finished:
        counting = SQL("SELECT count(*) FROM {} WHERE {}").format(sample, layout.finished)
        finished = round(db.execute(counting).fetchall()[0][0] / share)
    elif not status:
        finished = 0
    if claim is None and layout.claim:
        claim = f"SELECT * FROM {name}{layout.claim.as_string(db)} LIMIT 1"
    return Measurements(
        table=name,
        rows=max(last["rows"], finished or 0),
        dead=last["dead"],
        width=last["width"] or 200,
        indexes=last["indexes"],
        jobs_per_second=max(last["inserted"] - first["inserted"], 0) / elapsed,
        dead_per_second=max(last["killed"] - first["killed"], 0) / elapsed,
        autovacuum=_autovacuum(last["server"], last["own"]),
        job_types=_values(db, sample, layouts.task_column(columns)),
        finished_rows=finished,
        claim=claim,
        claim_is_served=_is_served(db, claim, layout.selects_on) if claim else None,
        suggested_index=layout.index.as_string(db) if layout.index else None,
        holders=_rows(db, "holders", seconds=old_seconds),
    )


def _find(db: Connection[Any], table: str | None) -> tuple[int, str]:
    candidates = [name for (name,) in db.execute(_CANDIDATES)]
    if table is None and len(candidates) == 1:
        table = candidates[0]
    found = """
        SELECT oid, oid::regclass::text FROM pg_class
        WHERE oid = to_regclass(%s) AND relkind IN ('r', 'p')
    """
    if row := db.execute(found, [table]).fetchone():
        return row[0], row[1]
    problem = f"there is no table {table}" if table else "cannot tell which table has the jobs"
    hint = f" These look likely: {', '.join(candidates[:10])}." if candidates else ""
    raise RacekitError(f"{problem}. Name one with --table.{hint}")


def _rows(db: Connection[Any], query: str, **params: object) -> list[dict[str, Any]]:
    sql = files("racekit.fixes.doctor").joinpath(f"{query}.sql").read_bytes()
    return db.cursor(row_factory=dict_row).execute(sql, params).fetchall()


def _values(db: Connection[Any], sample: Composable, column: str | None) -> list[str]:
    if column is None:
        return []
    query = SQL("SELECT {}::text FROM {} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {}")
    rows = db.execute(query.format(Identifier(column), sample, _JOB_TYPES))
    return [value for (value,) in rows if value is not None]


def _labels(db: Connection[Any], oid: int, column: str | None) -> list[str]:
    """The statuses that the column's type or default knows, which no row need have just now."""
    query = """
        SELECT enumlabel::text FROM pg_attribute JOIN pg_enum ON enumtypid = atttypid
        WHERE attrelid = %(oid)s AND attname = %(column)s
        UNION ALL
        SELECT split_part(pg_get_expr(adbin, adrelid), '''', 2)
        FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = %(oid)s AND attname = %(column)s
    """
    return [label for (label,) in db.execute(query, {"oid": oid, "column": column})]


def _is_served(db: Connection[Any], claim: str, selects_on: str | None) -> bool:
    with db.transaction():
        # So that a table which is small today shows the plan that it could have tomorrow.
        db.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        # The binary protocol takes only one statement.
        explain = f"EXPLAIN (FORMAT JSON) {claim}".encode()
        (plan,) = db.execute(explain, binary=True).fetchall()[0][0]
    return not any(
        node["Node Type"] in ("Seq Scan", "Sort")
        or (selects_on and re.search(rf"\b{selects_on}\b", node.get("Filter", "")))
        for node in _nodes(plan["Plan"])
    )


def _nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)


def _autovacuum(server: dict[str, str], own: dict[str, str]) -> Autovacuum:
    def number(name: str) -> float:
        # -1 defers to the next place.
        places = (own.get(f"autovacuum_{name}"), server.get(f"autovacuum_{name}"), server.get(name))
        return next((float(v) for v in places if v is not None and float(v) >= 0), math.inf)

    off_for_table = own.get("autovacuum_enabled", "on").lower() in (
        "false",
        "off",
        "no",
        "0",
        "f",
        "n",
    )
    return Autovacuum(
        enabled=server["autovacuum"] == server["track_counts"] == "on" and not off_for_table,
        threshold=number("vacuum_threshold"),
        scale_factor=number("vacuum_scale_factor"),
        max_threshold=number("vacuum_max_threshold"),
        naptime_seconds=float(server["autovacuum_naptime"]),
        cost_limit=number("vacuum_cost_limit"),
        cost_delay_ms=number("vacuum_cost_delay"),
        cost_of_a_page=number("vacuum_cost_page_miss") + number("vacuum_cost_page_dirty"),
    )
