"""Works out from a jobs table's columns which rows are waiting, and which are finished."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from psycopg.sql import SQL, Composable, Identifier, Literal

_TASK = (
    *("task", "task_name", "task_identifier", "task_path", "job_class", "entrypoint", "kind"),
    *("job_type", "class_name", "worker", "type", "name", "task_id"),
)
_STATUS = ("status", "state")
_DUE = ("run_at", "scheduled_at", "execute_after", "available_at", "run_after", "start_after")
_ENDED = ("finished_at", "completed_at", "finalized_at", "processed_at", "done_at", "sent_at")
_WAITING = ("todo", "pending", "queued", "new", "waiting", "ready", "available", "created")
_FINISHED = {"succeeded", "successful", "success", "completed", "complete", "done", "finished"}
_FINISHED |= {"failed", "cancelled", "canceled", "aborted", "discarded", "processed", "sent"}


@dataclass(frozen=True)
class Layout:
    finished: Composable | None
    claim: Composable | None
    """The WHERE and ORDER BY of the query that finds the next job."""
    selects_on: str | None
    """The column that an index must narrow down, or the claim wades through other rows."""
    index: Composable | None
    """The columns and predicate of an index that would serve it."""


def task_column(columns: Collection[str]) -> str | None:
    return _first(_TASK, columns)


def status_column(columns: Collection[str]) -> str | None:
    return _first(_STATUS, columns)


def layout_of(columns: Collection[str], statuses: Collection[str]) -> Layout:
    status, ended = status_column(columns), _first(_ENDED, columns)
    finished: Composable | None = None
    waiting: Composable | None = None
    selects_on = None
    if status:
        known = {value.lower(): value for value in statuses}
        if done := [known[word] for word in sorted(_FINISHED & known.keys())]:
            finished = SQL("{}::text = ANY ({})").format(Identifier(status), done)
        if word := _first(_WAITING, known):
            waiting, selects_on = SQL("{} = {}").format(Identifier(status), known[word]), status
    if ended and not finished:
        finished = SQL("{} IS NOT NULL").format(Identifier(ended))
    if ended and not status:
        waiting, selects_on = SQL("{} IS NULL").format(Identifier(ended)), ended
    order = [name for name in (_first((*_DUE, "created_at", "id"), columns),) if name]
    if {"crashes", "failures", "queue"} <= set(columns):
        waiting, order = (
            SQL("queue = {} AND crashes = 0").format(Literal("default")),
            ["run_at", "id"],
        )
    elif "is_available" in columns:
        waiting, selects_on, order = (
            SQL("is_available = true"),
            "is_available",
            ["priority", "run_at"],
        )
    elif {"queueing_lock", "priority"} <= set(columns):
        waiting, selects_on, order = SQL("status = 'todo'"), "status", ["priority DESC", "id"]
    if not order or (status and not waiting):
        return Layout(finished, None, None, None)
    # These names come from the lists above, never from the table.
    by, where = SQL(", ".join(order)), SQL(" WHERE {}").format(waiting) if waiting else SQL("")
    claim = SQL("{} ORDER BY {}").format(where, by)
    return Layout(finished, claim, selects_on, SQL("({}){}").format(by, where))


def _first(candidates: Iterable[str], present: Collection[str]) -> str | None:
    return next((name for name in candidates if name in present), None)
