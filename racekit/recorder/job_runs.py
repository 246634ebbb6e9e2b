"""Logs what a running job does: its first read of its row, and whether it wrote or sent anything.

With those, a log shows which jobs read before the commit, and which of them came to nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from time import time

from racekit.events import EventKind
from racekit.probes import units
from racekit.probes.links import POSTGRESQL, Statement
from racekit.probes.publications import Publication, in_progress
from racekit.probes.read_tables import tables_read
from racekit.probes.sql import Verb
from racekit.probes.stream import Listener
from racekit.recorder import row_keys
from racekit.recorder.journal import RecorderJournal
from racekit.recorder.log import contained

_MOST_READS = 5
# A job that has not read its row by then is not going to, and the search costs time.
_MOST_STATEMENTS_SEARCHED = 50
_LOCKS = re.compile(r"\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b", re.IGNORECASE)


class JobRuns(Listener):
    def __init__(self, tell: Callable[..., None]) -> None:
        self._tell = tell

    @contained
    def before_statement(self, statement: Statement) -> None:
        if journal := _running_job():
            journal.statement_began = time()

    @contained
    def after_statement(self, statement: Statement) -> None:
        journal = _running_job()
        if journal is None or statement.error or in_progress():
            return
        journal.statements += 1
        is_read = [command.verb for command in statement.commands] == [Verb.READ]
        if is_read and journal.statements <= _MOST_STATEMENTS_SEARCHED:
            self._note_read(statement, journal)

    @contained
    def on_write(self, statement: Statement, table: str | None) -> None:
        if (journal := _running_job()) and not journal.has_worked:
            journal.has_worked = True
            self._tell(EventKind.WRITE, journal, entity=None, table=table)

    @contained
    def after_publish(self, publication: Publication) -> None:
        if not publication.error:
            self.on_exit("", publication.category)

    @contained
    def on_exit(self, what: str, category: str | None) -> None:
        journal = _running_job()
        if journal and not journal.has_worked and category in ("job", "mail", "http"):
            journal.has_worked = True
            self._tell(EventKind.EFFECT, journal, entity=None, detail=category)

    def _note_read(self, statement: Statement, journal: RecorderJournal) -> None:
        assert journal.unit is not None and journal.unit.job is not None
        sql, link = statement.sql, statement.link
        tables = tables_read(sql, link.dialect)
        named = [row for at in tables for row in row_keys.rows_named(sql, statement.params, at)]
        for row in row_keys.rows_for(journal.unit.job, named):
            if row in journal.rows_read or len(journal.rows_read) >= _MOST_READS:
                continue
            journal.rows_read.add(row)
            journal.entity = journal.entity or row.entity
            took = round((time() - journal.statement_began) * 1e6)
            locking = bool(_LOCKS.search(sql)) or None
            self._tell(EventKind.READ, journal, entity=row.entity, took=took, locking=locking)
            # Other drivers do not count a query's rows until they are fetched.
            found = getattr(statement.cursor, "rowcount", -1) if link.dialect == POSTGRESQL else -1
            is_named_cursor = getattr(statement.cursor, "name", None)
            if found == 0 and not is_named_cursor and row_keys.asks_only_by_key(sql):
                self._tell(EventKind.OBSERVED, journal, entity=row.entity, state="missing")


def _running_job() -> RecorderJournal | None:
    unit = units.entered()
    return unit.state(RecorderJournal) if unit and unit.job else None
