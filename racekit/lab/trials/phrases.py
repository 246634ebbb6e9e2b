"""Short texts for a timeline's cells."""

from __future__ import annotations

import textwrap
from contextlib import suppress

import psycopg

from racekit.events import EventKind
from racekit.lab.scripts import describe
from racekit.lab.trials.ledger import Record
from racekit.probes.links import Statement
from racekit.probes.sql import Verb

_LONGEST = 120
_JOB_TABLE = {
    "racekit_enqueue(": "INSERT the job's row",
    "racekit_claim(": "claim a job, if there is one",
    "racekit_complete(": "mark the job done",
    "racekit_bury(": "dead-letter the job",
    "SET crashes = ": "count the job's crash",
    "SET failures = ": "count the job's failure",
    "INTO racekit_received": "record the message's id",
}


def statement(sent: Statement) -> str:
    sql = sent.sql
    if words := next((words for name, words in _JOB_TABLE.items() if name in sql), None):
        return words
    # The parameters of executemany do not fit the text, which is then shown as it is.
    if sent.params and not sent.cursor.connection._pipeline:
        with suppress(psycopg.Error, TypeError):
            sql = psycopg.ClientCursor(sent.cursor.connection).mogrify(sql, sent.params)
    return _short(sql)


def is_read(sent: Statement) -> bool:
    return not sent.error and any(command.verb is Verb.READ for command in sent.commands)


def result(sent: Statement) -> str:
    if sent.error:
        return f"\n-> {_short(describe(sent.error))}"
    if any(name in sent.sql for name in _JOB_TABLE):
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


def _short(text: str) -> str:
    return textwrap.shorten(text, _LONGEST, placeholder=" ...")
