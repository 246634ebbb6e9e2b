"""The logs of Python's workers: when each job arrived, how it ended and how long it took."""

from __future__ import annotations

import re

from racekit.logs.engine import Database, exists, sql
from racekit.logs.readers.base import Block, StagingReader

_RQ = re.compile(
    r": Job OK \(|\*\*\* Listening on |: exception raised while executing"
    r"|: [\w.]+\(.*\) \([0-9a-f-]{36}\)$"
)
# As in "Order 7 not found".
_NO_SUCH_ROW = r"(?i)\b[a-z]+ (#|id[ =])?(\d+|[0-9a-f-]{36}) (was )?(not found|does not exist)"


class _WorkerReader(StagingReader):
    def claim(self, block: Block) -> str:
        records = sql(f"readers/workers:{self.name.lower()}")
        return sql("readers/workers:tracebacks", records=records, no_such_row=_NO_SUCH_ROW)

    def assemble(self, database: Database) -> None:
        database.execute(sql("readers/staging:macros"))
        database.execute(sql("readers/workers:events", lines=self.table, no_such_row=_NO_SUCH_ROW))


class CeleryReader(_WorkerReader):
    name = "Celery"
    table = "celery_lines"
    sign = re.compile(
        r"Task [^\[\]]{1,200}\[[^\]]{1,200}\] (received|succeeded|retry|raised|reject)"
        r"|Received task: |celery@\S+ ready|: (WARNING|ERROR|CRITICAL)/\w*Worker-\d+\] "
    )


class RQReader(_WorkerReader):
    name = "RQ"
    table = "rq_lines"

    def recognises(self, block: Block) -> bool:
        return any(_RQ.search(line[-2000:]) for line in block.sample)

    def assemble(self, database: Database) -> None:
        if exists(database, "rq_lines WHERE kind IS NOT NULL AND stamp IS NULL"):
            self.notices.append(
                "RQ's timestamps have no date, so its jobs cannot be placed beside other logs. "
                "Start the worker with --log-format '%(created)f %(process)d %(message)s'."
            )
        super().assemble(database)


class _ThreadedReader(_WorkerReader):
    def assemble(self, database: Database) -> None:
        database.execute(sql("readers/workers:endings", lines=self.table))
        super().assemble(database)


class DramatiqReader(_ThreadedReader):
    name = "Dramatiq"
    table = "dramatiq_lines"
    sign = re.compile(r"\[PID \d+\] \[[^\]]*\] \[dramatiq\b")


class HueyReader(_ThreadedReader):
    name = "Huey"
    table = "huey_lines"
    sign = re.compile(
        r":huey[\w.]*:[\w-]+:|Executing [\w.]+: [0-9a-f-]{36}"
        r"|Unhandled exception in task [0-9a-f-]{36}"
    )
