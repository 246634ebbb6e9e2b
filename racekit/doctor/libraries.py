"""The queue libraries whose tables the doctor knows by their columns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Library:
    name: str
    columns: str
    """Enough of its table's columns to tell it by."""
    claim: str
    """The conditions and the order with which its workers look for a job."""
    index: str
    """One that would serve the claim."""
    finished: str | None = None
    """Which rows are finished, where no column's name says so."""
    claims_from: str = "jobs"
    """How the name of the table that the claim reads ends."""


_BY_STATE_AND_QUEUE = (
    "WHERE state = 'available' AND queue = 'default' ORDER BY priority, scheduled_at, id",
    "(state, queue, priority, scheduled_at, id)",
)
_LIBRARIES = (
    Library(
        "racekit",
        "id queue run_at failures crashes",
        "WHERE queue = 'default' AND crashes = 0 AND run_at <= now() ORDER BY run_at, id",
        "(queue, run_at, id) WHERE crashes = 0",
        finished="false",
    ),
    Library(
        "Procrastinate",
        "id status priority queueing_lock",
        "WHERE status = 'todo' ORDER BY priority DESC, id",
        "(priority DESC, id) WHERE status = 'todo'",
    ),
    Library(
        "PgQueuer",
        "id status priority entrypoint execute_after queue_manager_id",
        "WHERE entrypoint = 'a_job' AND status = 'queued' AND execute_after < now() "
        "ORDER BY priority DESC, id",
        "(entrypoint, priority DESC, id) WHERE status = 'queued'",
    ),
    Library(
        "django-tasks-db",
        "status priority run_after enqueued_at task_path backend_name",
        "WHERE status = 'READY' ORDER BY priority DESC, run_after, enqueued_at",
        "(priority DESC, run_after, enqueued_at) WHERE status = 'READY'",
    ),
    Library(
        "Graphile Worker",
        "is_available priority run_at task_id locked_at attempts max_attempts",
        "WHERE is_available AND run_at <= now() ORDER BY priority, run_at",
        "(priority, run_at) WHERE is_available",
        finished="attempts >= max_attempts AND locked_at IS NULL",
    ),
    Library(
        "River", "id state queue priority scheduled_at kind finalized_at", *_BY_STATE_AND_QUEUE
    ),
    Library(
        "Oban", "id state queue priority scheduled_at worker discarded_at", *_BY_STATE_AND_QUEUE
    ),
    Library(
        "GoodJob",
        "priority created_at scheduled_at finished_at serialized_params retried_good_job_id",
        "WHERE finished_at IS NULL AND scheduled_at <= now() ORDER BY priority, created_at",
        "(priority, created_at) WHERE finished_at IS NULL",
    ),
    Library(
        "Solid Queue",
        "class_name arguments active_job_id concurrency_key finished_at",
        "ORDER BY priority, job_id",
        "(priority, job_id)",
        claims_from="ready_executions",
    ),
)


def library_with(columns: Collection[str]) -> Library | None:
    return next((each for each in _LIBRARIES if set(each.columns.split()) <= set(columns)), None)


def sibling(table: str, ending: str) -> str:
    """The table whose name has `ending` in place of this one's last "jobs"."""
    return ending.join(table.rsplit("jobs", 1))
