"""Works out from a jobs table's columns which rows are waiting, and which are finished."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from psycopg.sql import SQL, Composable, Identifier

from racekit.doctor.libraries import library_with

_TASK = (
    *("task", "task_name", "task_identifier", "task_path", "job_class", "entrypoint", "kind"),
    *("job_type", "class_name", "worker", "type", "name", "task_id"),
)
_STATUS = ("status", "state", "job_status", "job_state")
_DUE = ("run_at", "scheduled_at", "execute_after", "available_at", "run_after", "start_after")
_AGE = ("created_at", "enqueued_at", "inserted_at", "id")
_WAITING = ("todo", "pending", "queued", "new", "waiting", "ready", "available", "created")
RUNNING = {
    "doing",
    "running",
    "processing",
    "picked",
    "active",
    "executing",
    "started",
    "in_progress",
}
_UNFINISHED = {*_WAITING, *RUNNING, "scheduled", "retry", "retryable", "suspended"}
_DONE = ("finished", "completed", "finalized", "processed", "done", "sent", "published")
_FINISHED = {*_DONE, "succeeded", "successful", "success", "complete", "delivered", "failed"}
_FINISHED |= {"cancelled", "canceled", "aborted", "discarded"}

Columns = Mapping[str, str]
"""Each column's name and type."""


@dataclass(frozen=True)
class Layout:
    columns: Columns
    finished: Composable
    unfinished: Composable
    """A row may meet neither condition, if its status is a word that is not known here."""
    state: str | None = None
    """The column that an index must narrow down, or the claim wades through other rows."""
    waiting: Composable | None = None

    @property
    def priority(self) -> str | None:
        return _first(["priority"], self.columns)

    @property
    def sorts_on(self) -> list[str]:
        """The columns that workers might take their jobs by, the likeliest first."""
        if self.state and not self.waiting:
            return []
        # With no state and no due time, "ORDER BY id" would pass any table that has a primary key.
        names = (*_DUE, *_AGE) if self.state else _DUE
        return [column for name in names if (column := _first([name], self.columns))]


def task_column(columns: Columns) -> str | None:
    return _first(_TASK, columns)


def status_column(columns: Columns) -> str | None:
    return _first(_STATUS, columns)


def layout_of(columns: Columns, statuses: Collection[str]) -> Layout:
    if (library := library_with(columns)) and library.finished:
        finished = SQL(library.finished)
        state = _first(["is_available"], columns)
        return Layout(columns, finished, SQL("NOT ({})").format(finished), state)
    ended = _first([f"{word}_at" for word in _DONE], columns)
    has_ended = SQL("{} IS NOT NULL").format(Identifier(ended)) if ended else SQL("false")
    if status := status_column(columns):
        return _by_status(columns, status, statuses, has_ended)
    flags = [name for name, kind in columns.items() if kind == "bool"]
    if flag := _first([*_DONE, *(f"is_{word}" for word in _DONE)], flags):
        waiting = SQL("NOT {}").format(Identifier(flag))
        return Layout(columns, Identifier(flag), waiting, flag, waiting)
    if ended:
        waiting = SQL("{} IS NULL").format(Identifier(ended))
        return Layout(columns, has_ended, waiting, ended, waiting)
    return Layout(columns, SQL("false"), SQL("false"))


def _by_status(
    columns: Columns, status: str, statuses: Collection[str], has_ended: Composable
) -> Layout:
    def among(words: Iterable[str]) -> Composable:
        known = {_plain(word) for word in words}
        values = [value for value in statuses if _plain(value) in known]
        return SQL("{}::text = ANY ({}::text[])").format(Identifier(status), values)

    word = _first(_WAITING, statuses)
    waiting = SQL("{} = {}").format(Identifier(status), word) if word else None
    # A job that waits for its retry may keep the time at which its last attempt ended.
    finished = SQL("{} OR ({} AND NOT {})").format(among(_FINISHED), has_ended, among(_UNFINISHED))
    return Layout(columns, finished, among(_UNFINISHED), status, waiting)


def _first(candidates: Iterable[str], present: Iterable[str]) -> str | None:
    spelled = {_plain(name): name for name in present}
    return next((spelled[name] for name in map(_plain, candidates) if name in spelled), None)


def _plain(name: str) -> str:
    """So that runAt, as some ORMs spell it, matches run_at."""
    return name.lower().replace("_", "").strip()
