"""Looks at the job table, requeues dead jobs, and drops old history."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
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
# A worker's lock shows as its transaction's id on the row, or for a job with a key on its
# companion. In a batch of several, the label from `Hand` names the one job that is running.
# The server hides when a transaction began from other roles, but not the label.
_RUNNING = r"""
    WITH batches AS (
        SELECT backend_xid, pid, xact_start,
               regexp_match(application_name, 'job (\d+) since (\d+\.\d)$') AS label
        FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND datname = current_database()
    ), claimed AS (
        SELECT job.id, queue, task, run_at, pid, xact_start, label,
               count(*) OVER (PARTITION BY pid) AS batch_size
        FROM racekit_jobs AS job LEFT JOIN racekit_companions AS companion USING (id)
        JOIN batches ON backend_xid = coalesce(companion.xmax, job.xmax)
    ), running AS (
        SELECT DISTINCT ON (pid) id, queue, task, pid, batch_size,
               batch_size = 1 OR coalesce(id::text = label[1], false) AS is_exact,
               CASE WHEN id::text = label[1]
                   THEN extract(epoch FROM clock_timestamp()) - label[2]::numeric
                   ELSE extract(epoch FROM clock_timestamp() - xact_start)
               END::float AS seconds
        FROM claimed ORDER BY pid, id::text = label[1] DESC, run_at, id
    )
    TABLE running ORDER BY seconds DESC NULLS LAST, id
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
_OLD_PARTITIONS = r"""
    SELECT relnamespace::regnamespace::text, relname
    FROM pg_inherits JOIN pg_class ON oid = inhrelid
    WHERE inhparent = 'racekit_history'::regclass AND relname ~ '^racekit_history_\d{4}_\d\d$'
      AND relname < 'racekit_history_' || to_char((now() - %s) AT TIME ZONE 'UTC', 'YYYY_MM')
    ORDER BY relname
"""
# A repeat can come days after the first delivery.
_IDS_KEPT_AT_LEAST = timedelta(days=30)
# Far longer would reach the years before Christ, which are spelled like later ones.
_CENTURY = timedelta(days=36_500)


def queues(connection: Connection[Any]) -> list[dict[str, Any]]:
    return connection.cursor(row_factory=dict_row).execute(_QUEUES).fetchall()


def running_jobs(connection: Connection[Any]) -> list[dict[str, Any]]:
    """One for each busy worker, the longest-running first.

    Unless `is_exact`, it is the first job of a batch, and `seconds` are those of the batch.
    `seconds` is None where the server does not say.
    """
    return connection.cursor(row_factory=dict_row).execute(_RUNNING).fetchall()


def dead_jobs(connection: Connection[Any], limit: int | None = None) -> list[dict[str, Any]]:
    """Newest first."""
    return connection.cursor(row_factory=dict_row).execute(_DEAD, [limit]).fetchall()


def requeue(connection: Connection[Any], ids: Sequence[int] | None) -> list[int]:
    """Give these dead jobs, or with None all of them, a fresh start."""
    with connection.transaction():
        rows = connection.execute(_REQUEUE, {"all": ids is None, "ids": list(ids or ())}).fetchall()
        connection.execute("NOTIFY racekit_jobs")
    return sorted(job_id for (job_id,) in rows)


def prune(connection: Connection[Any], keep_seconds: float) -> tuple[list[str], int]:
    """Drop the months that ended longer ago. Returns them, and how many message ids went."""
    keep = timedelta(seconds=min(keep_seconds, _CENTURY.total_seconds()))
    old = connection.execute(_OLD_PARTITIONS, [keep]).fetchall()
    for schema, name in old:
        with connection.transaction():
            # Workers queue up behind this lock, so it must not wait long behind a slow reader.
            connection.execute("SET LOCAL lock_timeout = '2s'", prepare=False)
            connection.execute(SQL("DROP TABLE {}.{}").format(SQL(schema), Identifier(name)))
    forgotten = connection.execute(
        "DELETE FROM racekit_received WHERE received_at < now() - %s",
        [max(keep, _IDS_KEPT_AT_LEAST)],
    )
    return [name for _, name in old], forgotten.rowcount
