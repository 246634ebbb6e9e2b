"""Sidekiq's log, as text or JSON, with or without Active Job."""

from __future__ import annotations

import re

from racekit.logs.engine import Database, define, sql
from racekit.logs.readers.base import Block, Reader
from racekit.logs.stamps import stamp_columns

_TEXT = re.compile(r"(?:[A-Z]+ +)?(?:(\d[^=]*) )?pid=\d+ tid=\w+.*?: ")
_JSON = re.compile(r'\{(?=.*"tid":)(?=.*"lvl":)(?=.*"msg":)(?:.*?"ts": ?"([^"]*))?')

# Only a version line is an event by itself. The others become events in `finish`.
_UNDERSTOOD = """
    SELECT line, stamp, zoned, resolution, host, outcome, if(form = 'booted', kind, NULL) AS kind
    FROM sidekiq_lines WHERE file = {file} AND line IN (SELECT line FROM block)
    UNION ALL BY NAME
    SELECT line FROM block
    WHERE rails_backtrace(text) AND NOT rails_prefixed(text) AND NOT contains(text, ' tid=')
"""


class SidekiqReader(Reader):
    name = "Sidekiq"

    def recognises(self, block: Block) -> bool:
        return any(map(_match, block.sample))

    def read(self, block: Block) -> str:
        define(block.database, "readers/rails_messages:macros", unless_table="rails_without_sql")
        define(block.database, "readers/sidekiq:table", unless_table="sidekiq_lines")
        times = [found[1] for found in map(_match, block.sample) if found and found[1]]
        block.database.execute(
            sql(
                "readers/sidekiq:lines",
                messages=sql("readers/rails_messages:messages"),
                stamp_columns=stamp_columns("time", times),
                file=block.file,
            )
        )
        return _UNDERSTOOD.format(file=block.file)

    def finish(self, database: Database) -> None:
        database.execute(sql("readers/sidekiq:attempts"))


def _match(line: str) -> re.Match[str] | None:
    return (_TEXT.match(line) or _JSON.match(line)) if "tid" in line else None
