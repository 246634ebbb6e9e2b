"""Takes a jobs table's measurements. The session is read-only, and no row is locked."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from psycopg import Connection, errors
from psycopg.rows import dict_row
from psycopg.sql import SQL, Composable, Identifier

from racekit.errors import RacekitError
from racekit.fixes.doctor import claim as claims
from racekit.fixes.doctor import layout as layouts
from racekit.fixes.doctor.vacuum import Autovacuum

_SAMPLED_BYTES = 200e6
_JOB_TYPES = 50
_CANDIDATES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'p') AND NOT relispartition
      AND relname ~* '(jobs?|pgqueuer|outbox|tasks?)$'
      AND relname NOT IN ('racekit_dead_jobs', '_private_tasks') ORDER BY 1
"""


@dataclass(frozen=True)
class Heap:
    """What autovacuum works on: the table, or one of its partitions."""

    name: str
    rows: float
    dead: float
    width: float
    indexes: int
    jobs_per_second: float
    dead_per_second: float
    autovacuum: Autovacuum


@dataclass(frozen=True)
class Measurements:
    table: str
    jobs_per_second: float
    dead_per_second: float
    busiest: Heap
    job_types: list[str]
    finished_rows: int
    unclear_rows: int | None
    """Rows that may be finished or not. None if row-level security hides some."""
    claim: claims.Claim | None
    holders: list[dict[str, Any]]
    hidden_holders: list[int]
    """Sessions of unknown age that held vacuum back all the while that the doctor watched."""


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
    if db.execute("SELECT pg_is_in_recovery()").fetchall()[0][0]:
        raise RacekitError("this is a replica, which counts no dead tuples. Name the primary.")
    oid, name = _find(db, table)
    # The server spelled and quoted this name.
    relation = SQL(name)
    described = db.execute(SQL("TABLE {} LIMIT 0").format(relation)).description or ()
    columns = {column.name: column.type_display for column in described}
    first, hidden, started = _rows(db, "table", oid=oid), _rows(db, "hidden"), time.monotonic()
    if not first:
        raise RacekitError(f"{name} has no partitions yet, so there is nothing to measure.")
    wait(seconds)
    last, elapsed = _rows(db, "table", oid=oid), time.monotonic() - started
    before = {part["name"]: part for part in first}
    heaps = [_heap(before.get(part["name"], part), part, elapsed) for part in last]
    parts = {part["relname"] for part in last}

    share = min(1.0, _SAMPLED_BYTES / max(sum(part["bytes"] for part in last), 1))
    sample = SQL("{} TABLESAMPLE SYSTEM ({})").format(relation, share * 100)
    status = layouts.status_column(columns)
    layout = layouts.layout_of(columns, _values(db, sample, status) + _labels(db, oid, status))
    counting = SQL("""
        SELECT count(*) FILTER (WHERE {0}), count(*) FILTER (WHERE ({0} OR {1}) IS NOT true)
        FROM {2}
    """).format(layout.finished, layout.unfinished, sample)
    finished, unclear = (round(count / share) for count in db.execute(counting).fetchall()[0])
    (restricted,) = db.execute("SELECT row_security_active(%s::oid)", [oid]).fetchall()[0]
    return Measurements(
        table=name,
        jobs_per_second=sum(heap.jobs_per_second for heap in heaps),
        dead_per_second=sum(heap.dead_per_second for heap in heaps),
        busiest=max(heaps, key=_need),
        job_types=_job_types(db, name, sample, layouts.task_column(columns)),
        finished_rows=finished,
        unclear_rows=None if restricted else unclear,
        claim=(
            claims.inferred(db, oid, name, parts, layout)
            if claim is None
            else claims.given(db, claim, parts, layout)
        ),
        holders=_rows(db, "holders", seconds=old_seconds),
        hidden_holders=[row["pid"] for row in _rows(db, "hidden") if row in hidden],
    )


def _heap(first: dict[str, Any], last: dict[str, Any], elapsed: float) -> Heap:
    return Heap(
        name=last["name"],
        rows=last["rows"],
        dead=last["dead"],
        width=last["width"] or 200,
        indexes=last["indexes"],
        jobs_per_second=max(last["inserted"] - first["inserted"], 0) / elapsed,
        dead_per_second=max(last["killed"] - first["killed"], 0) / elapsed,
        autovacuum=_autovacuum(last["server"], last["own"], last["enabled"]),
    )


def _need(heap: Heap) -> tuple[float, ...]:
    neglected = not heap.autovacuum.enabled and heap.dead + heap.dead_per_second > 0
    return neglected, heap.dead_per_second, heap.dead, heap.rows


def _find(db: Connection[Any], table: str | None) -> tuple[int, str]:
    candidates = [name for (name,) in db.execute(_CANDIDATES)]
    if table is None and len(candidates) == 1:
        table = candidates[0]
    found = """
        SELECT oid, oid::regclass::text, relkind IN ('r', 'p') FROM pg_class
        WHERE oid = to_regclass(%s)
    """
    try:
        row = db.execute(found, [table]).fetchone()
    except (errors.InvalidName, errors.SyntaxError, errors.FeatureNotSupported):
        row = None
    if row and row[2]:
        return row[0], row[1]
    if row:
        problem = f"{table} is not a table. Name the one behind it with --table."
    elif table:
        problem = f"there is no table {table}. Spell it as in SQL: app.jobs, or '\"My jobs\"'."
    else:
        problem = "cannot tell which table has the jobs. Name one with --table."
    hint = f" These look likely: {', '.join(candidates[:10])}." if candidates else ""
    raise RacekitError(problem + hint)


def _rows(db: Connection[Any], query: str, **params: object) -> list[dict[str, Any]]:
    sql = files("racekit.fixes.doctor").joinpath(f"{query}.sql").read_bytes()
    return db.cursor(row_factory=dict_row).execute(sql, params).fetchall()


def _values(db: Connection[Any], sample: Composable, column: str | None) -> list[str]:
    if column is None:
        return []
    query = SQL("SELECT {}::text FROM {} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {}")
    rows = db.execute(query.format(Identifier(column), sample, _JOB_TYPES))
    return [value for (value,) in rows if value is not None]


def _job_types(
    db: Connection[Any], table: str, sample: Composable, column: str | None
) -> list[str]:
    values = _values(db, sample, column)
    if column != "task_id" or not table.endswith("_private_jobs"):
        return values
    # Graphile Worker keeps the names in a table of their own.
    tasks = SQL(table.removesuffix("jobs") + "tasks")
    names = dict(db.execute(SQL("SELECT id::text, identifier FROM {}").format(tasks)).fetchall())
    return [names.get(value, value) for value in values]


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


def _autovacuum(server: dict[str, str], own: dict[str, str], enabled: bool) -> Autovacuum:
    def number(name: str) -> float:
        # -1 defers to the next place.
        places = (own.get(f"autovacuum_{name}"), server.get(f"autovacuum_{name}"), server.get(name))
        return next((float(v) for v in places if v is not None and float(v) >= 0), math.inf)

    return Autovacuum(
        enabled=server["autovacuum"] == server["track_counts"] == "on" and enabled,
        threshold=number("vacuum_threshold"),
        scale_factor=number("vacuum_scale_factor"),
        max_threshold=number("vacuum_max_threshold"),
        naptime_seconds=float(server["autovacuum_naptime"]),
        cost_limit=number("vacuum_cost_limit"),
        cost_delay_ms=number("vacuum_cost_delay"),
        cost_of_a_page=number("vacuum_cost_page_miss") + number("vacuum_cost_page_dirty"),
    )
