"""Takes a jobs table's measurements. Its transactions are read-only, and no row is locked."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from psycopg import Connection, errors
from psycopg.rows import dict_row

from racekit.doctor import claim as claims
from racekit.doctor.layout import Census, library_with, take_census
from racekit.doctor.vacuum import Autovacuum, settings_of
from racekit.errors import RacekitError

_CANDIDATES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'p') AND NOT relispartition
      AND relname ~* '(jobs?|pgqueuer|outbox|tasks?|dbtaskresult)$'
      AND relname !~ '(racekit_dead_jobs|_private_tasks|recurring_tasks|periodictask)$' ORDER BY 1
"""
_RELATION = """
    SELECT oid, oid::regclass::text, relkind IN ('r', 'p') FROM pg_class WHERE oid = to_regclass(%s)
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
    deleted_rows: int
    """Since the statistics were last reset."""
    census: Census
    claim: claims.Claim | None
    holders: list[dict[str, Any]]
    hidden_holders: list[int]
    """Sessions of unknown age that held vacuum back all the while that the doctor watched."""

    @property
    def is_partitioned(self) -> bool:
        return self.busiest.name != self.table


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
    db.prepare_threshold = None
    with _reading(db):
        if db.execute("SELECT pg_is_in_recovery()").fetchall()[0][0]:
            raise RacekitError("this is a replica, which counts no dead tuples. Name the primary.")
        oid, name = _find(db, table)
        first, hidden, started = _rows(db, "table", oid=oid), _rows(db, "hidden"), time.monotonic()
    if not first:
        raise RacekitError(f"{name} has no partitions yet, so there is nothing to measure.")
    wait(seconds)
    with _reading(db):
        last, elapsed = _rows(db, "table", oid=oid), time.monotonic() - started
        holders = _rows(db, "holders", seconds=old_seconds)
        hidden_holders = [row["pid"] for row in _rows(db, "hidden") if row in hidden]
        census = take_census(db, name, sum(part["bytes"] for part in last))
        judged: claims.Claim | None
        if claim is not None:
            judged = claims.given(db, claim, census.layout, {part["relname"] for part in last})
        elif library := library_with(census.layout.columns):
            judged = claims.known(db, name, census.layout, library)
        else:
            judged = claims.guessed(db, name, census.layout)
    before = {part["name"]: part for part in first}
    heaps = [_heap(before.get(part["name"], part), part, elapsed) for part in last]
    return Measurements(
        table=name,
        jobs_per_second=sum(heap.jobs_per_second for heap in heaps),
        dead_per_second=sum(heap.dead_per_second for heap in heaps),
        busiest=max(heaps, key=_need_of_vacuum),
        deleted_rows=sum(part["deleted"] for part in last),
        census=census,
        claim=judged,
        holders=holders,
        hidden_holders=hidden_holders,
    )


@contextmanager
def _reading(db: Connection[Any]) -> Iterator[None]:
    """A read-only transaction. Its settings are local, or a pooler would pass them on."""
    with db.transaction(force_rollback=True):
        db.execute("SET TRANSACTION READ ONLY, ISOLATION LEVEL READ COMMITTED")
        db.execute("SET LOCAL statement_timeout = '60s'; SET LOCAL lock_timeout = '2s'")
        yield


def _heap(first: dict[str, Any], last: dict[str, Any], elapsed: float) -> Heap:
    return Heap(
        name=last["name"],
        rows=last["rows"],
        dead=last["dead"],
        width=last["width"] or 200,
        indexes=last["indexes"],
        jobs_per_second=max(last["inserted"] - first["inserted"], 0) / elapsed,
        dead_per_second=max(last["killed"] - first["killed"], 0) / elapsed,
        autovacuum=settings_of(
            last["server"], last["own"], enabled=last["enabled"], frozen=last["frozen"]
        ),
    )


def _need_of_vacuum(heap: Heap) -> tuple[float, ...]:
    neglected = not heap.autovacuum.enabled and heap.dead + heap.dead_per_second > 0
    return neglected, heap.dead_per_second, heap.dead, heap.rows


def _find(db: Connection[Any], table: str | None) -> tuple[int, str]:
    candidates = [name for (name,) in db.execute(_CANDIDATES)]
    if table is None and len(candidates) == 1:
        table = candidates[0]
    try:
        row = db.execute(_RELATION, [table]).fetchone()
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
    sql = files(__package__).joinpath(f"{query}.sql").read_bytes()
    return db.cursor(row_factory=dict_row).execute(sql, params).fetchall()
