"""Tells from a jobs table's columns which rows are waiting or finished, and counts them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from psycopg import Connection
from psycopg.sql import SQL, Composable, Identifier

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
_SAMPLED_BYTES = 200e6
_MOST_VALUES = 50
# The statuses that the column's type or default knows, which no row need have just now.
_LABELS = """
    SELECT enumlabel::text FROM pg_attribute JOIN pg_enum ON enumtypid = atttypid
    WHERE attrelid = %(table)s::regclass AND attname = %(column)s
    UNION ALL
    SELECT split_part(pg_get_expr(adbin, adrelid), '''', 2)
    FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = %(table)s::regclass AND attname = %(column)s
"""
_COUNTS = SQL("""
    SELECT count(*) FILTER (WHERE {0}), count(*) FILTER (WHERE ({0} OR {1}) IS NOT true) FROM {2}
""")


@dataclass(frozen=True)
class Library:
    """A queue library whose table the doctor knows by its columns."""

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


@dataclass(frozen=True)
class Layout:
    columns: Columns
    finished: Composable
    unfinished: Composable
    """A row may meet neither condition, if its status is a word that is not known here."""
    state: str | None = None
    """The column that an index must narrow down, or the claim reads finished rows too."""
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


@dataclass(frozen=True)
class Census:
    layout: Layout
    job_types: list[str]
    finished: int
    unclear: int
    """Rows that may be finished or not."""
    has_hidden_rows: bool


def take_census(db: Connection[Any], table: str, size_bytes: int) -> Census:
    """Count the rows, in a sample if the table is large. The server has quoted `table`."""
    described = db.execute(SQL("TABLE {} LIMIT 0").format(SQL(table))).description or ()
    columns = {column.name: column.type_display for column in described}
    share = min(1.0, _SAMPLED_BYTES / max(size_bytes, 1))
    sample = SQL("{} TABLESAMPLE SYSTEM ({})").format(SQL(table), share * 100)
    status = _first(_STATUS, columns)
    labels = [label for (label,) in db.execute(_LABELS, {"table": table, "column": status})]
    layout = _layout_of(columns, _values(db, sample, status) + labels)
    ((finished, unclear),) = db.execute(_COUNTS.format(layout.finished, layout.unfinished, sample))
    ((has_hidden_rows,),) = db.execute("SELECT row_security_active(%s::text)", [table])
    job_types = _job_types(db, table, sample, columns)
    return Census(
        layout, job_types, round(finished / share), round(unclear / share), has_hidden_rows
    )


def _values(db: Connection[Any], sample: Composable, column: str | None) -> list[str]:
    if column is None:
        return []
    query = SQL("SELECT {}::text FROM {} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {}")
    rows = db.execute(query.format(Identifier(column), sample, _MOST_VALUES))
    return [value for (value,) in rows if value is not None]


def _job_types(db: Connection[Any], table: str, sample: Composable, columns: Columns) -> list[str]:
    values = _values(db, sample, _first(_TASK, columns))
    if not table.endswith("_private_jobs"):
        return values
    # Graphile Worker keeps the names in a table of their own.
    query = SQL("SELECT id::text, identifier FROM {}").format(SQL(sibling(table, "tasks")))
    names = dict(db.execute(query).fetchall())
    return [names.get(value, value) for value in values]


def _layout_of(columns: Columns, statuses: Collection[str]) -> Layout:
    if (library := library_with(columns)) and library.finished:
        finished = SQL(library.finished)
        state = _first(["is_available"], columns)
        return Layout(columns, finished, SQL("NOT ({})").format(finished), state)
    ended = _first([f"{word}_at" for word in _DONE], columns)
    has_ended = SQL("{} IS NOT NULL").format(Identifier(ended)) if ended else SQL("false")
    if status := _first(_STATUS, columns):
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
    """A name without case or underscores, so that an ORM's runAt matches run_at."""
    return name.lower().replace("_", "").strip()
