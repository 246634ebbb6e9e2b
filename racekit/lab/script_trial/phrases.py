"""Short texts for a timeline's cells."""

from __future__ import annotations

import re
import textwrap
from contextlib import suppress

import psycopg

from racekit.events import EventKind
from racekit.lab.messages import describe
from racekit.lab.script_trial.judge import Record
from racekit.probes.links import Statement
from racekit.probes.sql import Verb

_LONGEST = 120
_INSERT = "INSERT the job's row"
_CLAIM = "claim a job, if there is one"
_COMPLETE = "mark the job done"
_JOB_TABLE = {
    re.compile(pattern, re.DOTALL): words
    for pattern, words in {
        r"racekit_enqueue\(|procrastinate_defer_jobs|INSERT INTO pgqueuer\s": _INSERT,
        r"racekit_claim\(|procrastinate_fetch_job|FROM pgqueuer\s.*SKIP LOCKED": _CLAIM,
        r"racekit_complete\(|procrastinate_finish_job|DELETE FROM pgqueuer\s": _COMPLETE,
        r"racekit_bury\(": "dead-letter the job",
        r"racekit_jobs.*SET crashes = ": "count the job's crash",
        r"racekit_jobs.*SET failures = ": "count the job's failure",
        r"INTO racekit_received": "record the message's id",
    }.items()
}
# On one line, a comment would seem to swallow the rest of the statement.
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|--.*""")


def statement(sent: Statement) -> str:
    sql = sent.sql
    if words := _about_the_job_table(sql):
        return words
    # The parameters of executemany do not fit the text, which is then shown as it is.
    if sent.params and not sent.cursor.connection.pgconn.pipeline_status:
        with suppress(psycopg.Error, TypeError):
            sql = psycopg.ClientCursor(sent.cursor.connection).mogrify(sql, sent.params)
    return _short(_QUOTED_OR_COMMENT.sub(r"\1", sql))


def is_read(sent: Statement) -> bool:
    return not sent.error and any(command.verb is Verb.READ for command in sent.commands)


def result(sent: Statement) -> str:
    if sent.error:
        return f"\n-> {_short(describe(sent.error))}"
    if _about_the_job_table(sent.sql):
        return ""
    rows = sent.cursor and sent.cursor.pgresult
    if not rows or not rows.nfields or rows.binary_tuples:
        return ""
    if rows.ntuples != 1:
        return f"\n-> {rows.ntuples} rows" if rows.ntuples else "\n-> no row"
    values = (rows.get_value(0, column) for column in range(rows.nfields))
    texts = ("NULL" if value is None else value.decode(errors="replace") for value in values)
    shown = _short(", ".join(texts))
    return f"\n-> {shown}" if shown else ""


def control(kind: EventKind, savepoint: str | None) -> str:
    words = kind.upper().replace("-", " ")
    if savepoint is None or savepoint.startswith("_pg3_"):
        return words if kind is EventKind.SAVEPOINT or not savepoint else f"{words} SAVEPOINT"
    return f"{words} {savepoint}"


def call(record: Record) -> str:
    return _short(f"{record.job.name}({', '.join(map(repr, record.args))})")


def message(channel: str, values: dict[str, object]) -> str:
    return _short(" ".join([f"send {channel}", *(f"{k}={v!r}" for k, v in values.items())]))


def _about_the_job_table(sql: str) -> str | None:
    return next((words for pattern, words in _JOB_TABLE.items() if pattern.search(sql)), None)


def _short(text: str) -> str:
    return textwrap.shorten(text, _LONGEST, placeholder=" ...")
