"""Rails' log and Sidekiq's, which both carry Active Record's and Active Job's messages."""

from __future__ import annotations

import re

from racekit.logs.engine import Database, define, exists, sql
from racekit.logs.readers.base import Block, Reader
from racekit.logs.stamps import stamp_columns

_TIME = re.compile(r"[DIWEFA], \[([^\]]*?) #")
_STARTED = re.compile(r'((?:\[[^\]]*\] )+)Started [A-Z]+ "')
_ID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F-]{27}|[0-9a-fA-F]{8,})[^\]]*\] "

_SIDEKIQ_TEXT = re.compile(r"(?:[A-Z]+ +)?(?:(\d[^=]*) )?pid=\d+ tid=\w+.*?: ")
_SIDEKIQ_JSON = re.compile(r'\{(?=.*"tid":)(?=.*"lvl":)(?=.*"msg":)(?:.*?"ts": ?"([^"]*))?')

# Only a version line is an event by itself. The others become events in `finish`.
_UNDERSTOOD = """
    SELECT line, stamp, zoned, resolution, host, outcome, if(form = 'booted', kind, NULL) AS kind
    FROM sidekiq_lines WHERE file = {file} AND line IN (SELECT line FROM block)
    UNION ALL BY NAME
    SELECT line FROM block
    WHERE rails_backtrace(text) AND NOT rails_prefixed(text) AND NOT contains(text, ' tid=')
"""


class RailsReader(Reader):
    name = "Rails"
    sign = re.compile(
        r"^(?:[DIWEFA], \[[^\]]*\] +\w+ -- [^:]*: )?(?:\[[^\]]*\] )*"
        r"(?:(?:Enqueued|Perform(?:ing|ed)|Error performing) \S+ \(Job ID: "
        r'|Started [A-Z]+ "|Completed \d{3} .* in \d|Processing by \S+#|=> Rails \d'
        r"|[\w:? ]*\([\d.]+ms\)  [A-Za-z])"
    )

    def read(self, block: Block) -> str:
        define(block.database, "readers/rails_messages:macros", unless_table="rails_without_sql")
        if exists(block.database, "block WHERE rails_continues(text)"):
            block.database.execute(sql("readers/rails:join_lines"))
        times = [found[1] for line in block.sample if (found := _TIME.match(line))]
        return sql(
            "readers/rails:events",
            messages=sql("readers/rails_messages:messages"),
            stamp_columns=stamp_columns("time", times),
            request_id=_request_id(block),
        )

    def finish(self, database: Database) -> None:
        database.execute(sql("readers/rails:jobs") + sql("readers/rails:nesting"))
        if exists(database, "rails_without_sql"):
            database.execute(sql("readers/rails:without_sql"))
        if exists(database, "rails_nesting"):
            database.execute(sql("readers/rails:second_database"))
        database.execute(sql("readers/rails:refused_commits"))


def _request_id(block: Block) -> str:
    """Matches as many ids as a request starts with: one may be a tenant's or a session's."""
    started = (_STARTED.search(line) for line in (*block.head, *block.sample))
    ids = min((len(re.findall(_ID, found[1])) for found in started if found), default=1)
    return f"^(?:.*?{_ID}){{1,{max(ids, 1)}}}"


class SidekiqReader(Reader):
    """As text or JSON, with or without Active Job."""

    name = "Sidekiq"

    def recognises(self, block: Block) -> bool:
        return any(map(_sidekiq_line, block.sample))

    def read(self, block: Block) -> str:
        define(block.database, "readers/rails_messages:macros", unless_table="rails_without_sql")
        define(block.database, "readers/sidekiq:table", unless_table="sidekiq_lines")
        times = [found[1] for found in map(_sidekiq_line, block.sample) if found and found[1]]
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
        if exists(database, "events WHERE kind = 'start' AND complete AND stamp IS NULL"):
            database.execute(sql("readers/sidekiq:lend_times"))
        database.execute(sql("readers/sidekiq:attempts"))


def _sidekiq_line(line: str) -> re.Match[str] | None:
    return (_SIDEKIQ_TEXT.match(line) or _SIDEKIQ_JSON.match(line)) if "tid" in line else None
