"""Looks at the job table, requeues dead jobs, and drops old history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from psycopg import Connection
from psycopg.rows import dict_row
from psycopg.sql import SQL, Identifier

_QUEUES = """
    SELECT queue,
           count(*) FILTER (WHERE live AND run_at <= now()) AS due,
           count(*) FILTER (WHERE live AND run_at > now()) AS scheduled,
           count(*) FILTER (WHERE live AND failures + crashes > 0) AS retrying,
           count(*) FILTER (WHERE NOT live) AS dead,
           extract(epoch FROM now() - min(run_at) FILTER (WHERE live AND run_at <= now()))::float
               AS oldest_due_seconds
    FROM (SELECT queue, run_at, failures, crashes, true AS live FROM racekit_jobs
          UNION ALL SELECT queue, run_at, failures, crashes, false FROM racekit_dead_jobs) AS jobs
    GROUP BY queue ORDER BY queue
"""
_DEAD = """
    SELECT id, queue, task, payload, failures, crashes, error, died_at FROM racekit_dead_jobs
    ORDER BY died_at DESC, id LIMIT %s
"""
# The id stays, and with it the message id.
_REQUEUE = """
    WITH revived AS (
        DELETE FROM racekit_dead_jobs WHERE %(all)s OR id = ANY (%(ids)s::bigint[]) RETURNING *
    )
    INSERT INTO racekit_jobs (id, run_at, enqueued_at, queue, task, payload, key)
    OVERRIDING SYSTEM VALUE
    SELECT id, now(), enqueued_at, queue, task, payload, key FROM revived RETURNING id
"""
_CUTOFF = "date_trunc('month', now() AT TIME ZONE 'UTC') - %s * interval '1 month'"
_OLD_PARTITIONS = f"""
    SELECT relnamespace::regnamespace::text, relname
    FROM pg_inherits JOIN pg_class ON oid = inhrelid
    WHERE inhparent = 'racekit_history'::regclass AND relname ~ '^racekit_history_\\d{{4}}_\\d\\d$'
      AND relname < 'racekit_history_' || to_char({_CUTOFF}, 'YYYY_MM')
    ORDER BY relname
"""


def queues(connection: Connection[Any]) -> list[dict[str, Any]]:
    return connection.cursor(row_factory=dict_row).execute(_QUEUES).fetchall()


def dead_jobs(connection: Connection[Any], limit: int | None = None) -> list[dict[str, Any]]:
    """Newest first."""
    return connection.cursor(row_factory=dict_row).execute(_DEAD, [limit]).fetchall()


def requeue(connection: Connection[Any], ids: Sequence[int] | None) -> list[int]:
    """Give these dead jobs, or with None all of them, a fresh start."""
    with connection.transaction():
        rows = connection.execute(_REQUEUE, {"all": ids is None, "ids": list(ids or ())}).fetchall()
        connection.execute("NOTIFY racekit_jobs")
    return sorted(job_id for (job_id,) in rows)


def prune(connection: Connection[Any], keep_months: int) -> tuple[list[str], int]:
    """Keep this month and `keep_months` before it. Returns partitions and message ids dropped."""
    if keep_months < 0:
        raise ValueError("keep_months cannot be negative")
    old = connection.execute(_OLD_PARTITIONS, [keep_months]).fetchall()
    for schema, name in old:
        with connection.transaction():
            # Workers queue up behind this lock, so it must not wait long behind a slow reader.
            connection.execute("SET LOCAL lock_timeout = '2s'", prepare=False)
            connection.execute(SQL("DROP TABLE {}.{}").format(SQL(schema), Identifier(name)))
    # A repeat can come days after the first delivery, even if the month has just turned.
    forgotten = connection.execute(
        "DELETE FROM racekit_received "
        f"WHERE received_at < least(({_CUTOFF}) AT TIME ZONE 'UTC', now() - interval '30 days')",
        [keep_months],
    )
    return [name for _, name in old], forgotten.rowcount
