"""Works out from a jobs table's columns which rows are waiting, and which are finished."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from psycopg.sql import SQL, Composable, Identifier

_TASK = (
    *("task", "task_name", "task_identifier", "task_path", "job_class", "entrypoint", "kind"),
    *("job_type", "class_name", "worker", "type", "name", "task_id"),
)
_STATUS = ("status", "state", "job_status", "job_state")
_DUE = ("run_at", "scheduled_at", "execute_after", "available_at", "run_after", "start_after")
_AGE = ("created_at", "enqueued_at", "inserted_at", "id")
_WAITING = ("todo", "pending", "queued", "new", "waiting", "ready", "available", "created")
_UNFINISHED = {*_WAITING, "doing", "running", "processing", "picked", "active", "executing"}
_UNFINISHED |= {"started", "in_progress", "scheduled", "retry", "retryable"}
_DONE = ("finished", "completed", "finalized", "processed", "done", "sent", "published")
_FINISHED = {*_DONE, "succeeded", "successful", "success", "complete", "delivered", "failed"}
_FINISHED |= {"cancelled", "canceled", "aborted", "discarded"}

Columns = Mapping[str, str]
"""Each column's name and type."""


@dataclass(frozen=True)
class Layout:
    finished: Composable
    unfinished: Composable
    """A row may meet neither condition, if its status is a word that is not known here."""
    state: str | None
    """The column that an index must narrow down, or the claim wades through other rows."""
    waiting: Composable | None = None
    order: Composable | None = None
    """None if the claim cannot be inferred."""
    sorts_on: Collection[str] = ()
    """Where the order is a guess, the columns that workers might take their jobs by instead."""

    @property
    def where(self) -> Composable:
        return SQL(" WHERE {}").format(self.waiting) if self.waiting else SQL("")


def task_column(columns: Columns) -> str | None:
    return _first(_TASK, columns)


def status_column(columns: Columns) -> str | None:
    return _first(_STATUS, columns)


def layout_of(columns: Columns, statuses: Collection[str]) -> Layout:
    never, always = SQL("false"), SQL("true")
    # racekit and Graphile Worker delete a job as it finishes.
    if {"crashes", "failures", "queue"} <= columns.keys():
        due = SQL("queue = 'default' AND crashes = 0")
        return Layout(never, always, None, due, SQL("run_at, id"))
    if {"is_available", "priority", "run_at"} <= columns.keys():
        available = SQL("is_available = true")
        return Layout(never, always, "is_available", available, SQL("priority, run_at"))

    finished, unfinished, state, waiting = _conditions(columns, statuses)
    if {"queueing_lock", "priority", "status"} <= columns.keys():
        return Layout(finished, unfinished, state, SQL("status = 'todo'"), SQL("priority DESC, id"))
    # With no state and no due time, "ORDER BY id" would pass any table that has a primary key.
    names = (*_DUE, *_AGE) if state else _DUE
    first = _first(names, columns)
    if not first or (state and not waiting):
        return Layout(finished, unfinished, state)
    sorts_on = [column for name in names if (column := _first([name], columns))]
    return Layout(finished, unfinished, state, waiting, Identifier(first), sorts_on)


def _conditions(
    columns: Columns, statuses: Collection[str]
) -> tuple[Composable, Composable, str | None, Composable | None]:
    status, ended = status_column(columns), _first([f"{word}_at" for word in _DONE], columns)
    has_ended = SQL("{} IS NOT NULL").format(Identifier(ended)) if ended else SQL("false")
    if status:

        def among(words: Iterable[str]) -> Composable:
            known = {_plain(word) for word in words}
            values = [value for value in statuses if _plain(value) in known]
            return SQL("{}::text = ANY ({}::text[])").format(Identifier(status), values)

        word = _first(_WAITING, statuses)
        waiting = SQL("{} = {}").format(Identifier(status), word) if word else None
        # A job that waits for its retry may keep the time at which its last attempt ended.
        finished = SQL("{} OR ({} AND NOT {})").format(
            among(_FINISHED), has_ended, among(_UNFINISHED)
        )
        return finished, among(_UNFINISHED), status, waiting
    flags = [name for name, kind in columns.items() if kind == "bool"]
    if flag := _first([*_DONE, *(f"is_{word}" for word in _DONE)], flags):
        waiting = SQL("NOT {}").format(Identifier(flag))
        return Identifier(flag), waiting, flag, waiting
    if ended:
        waiting = SQL("{} IS NULL").format(Identifier(ended))
        return has_ended, waiting, ended, waiting
    return SQL("false"), SQL("false"), None, None


def _first(candidates: Iterable[str], present: Iterable[str]) -> str | None:
    spelled = {_plain(name): name for name in present}
    return next((spelled[name] for name in map(_plain, candidates) if name in spelled), None)


def _plain(name: str) -> str:
    """So that runAt, as some ORMs spell it, matches run_at."""
    return name.lower().replace("_", "").strip()
