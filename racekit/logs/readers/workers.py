"""The logs of Celery and RQ workers: when each job arrived, how it ended and how long it took."""

from __future__ import annotations

import re

from racekit.logs.engine import Database, exists, sql
from racekit.logs.readers.base import Block, StagingReader

_RQ = re.compile(
    r": Job OK \(|\*\*\* Listening on |: exception raised while executing"
    r"|: [\w.]+\(.*\) \([0-9a-f-]{36}\)$"
)


class _WorkerReader(StagingReader):
    def claim(self, block: Block) -> str:
        records = sql(f"readers/workers:{self.name.lower()}")
        return sql("readers/workers:tracebacks", records=records)

    def assemble(self, database: Database) -> None:
        database.execute(sql("readers/workers:events", lines=self.table))


class CeleryReader(_WorkerReader):
    name = "Celery"
    table = "celery_lines"
    sign = re.compile(
        r"Task \S+\[[^\]\s]+\] (received|succeeded|retry|raised)|Received task: |celery@\S+ ready"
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
