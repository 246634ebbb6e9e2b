"""Logs of SQL statements: Django's, and PostgreSQL's own in its three destinations."""

from __future__ import annotations

import re

from racekit.logs.engine import Database, sql
from racekit.logs.readers.base import Block, StagingReader

# The atomic groups keep the time linear in the length of a line.
_DJANGO = re.compile(r"(?m)^(?>.*?\(\d+\.\d{3}\) ).*; args=|^(?>.*?; args=).*; alias=")
# Up to the severity, since a statement's later lines can look like the first few cells.
_CSV_RECORD = (
    r'^"?\d[^,;\t]*[,;\t].*[,;\t] ?"?[0-9a-f]{7,9}\.[0-9a-f]+"?[,;\t] ?"?\d[\d.]*"?[,;\t]'
    r'.*[,;\t] ?"?[A-Z]{3,}\d?"?[,;\t] ?"?[\w.]+"?[,;\t]'
)
_DESTINATIONS = {
    "json": re.compile(r'^\{.*"error_severity": ?"'),
    "csv": re.compile(_CSV_RECORD),
    # Not ERROR or DETAIL, which applications quote in their own logs.
    "stderr": re.compile(r"(^|[\s:\]])(LOG|STATEMENT):  \S|LOG: (statement|duration): "),
}


class DjangoReader(StagingReader):
    name = "Django SQL"
    table = "django_lines"

    def recognises(self, block: Block) -> bool:
        return any("; args=" in line and _DJANGO.search(line) for line in block.sample)

    def claim(self, block: Block) -> str:
        return sql("readers/django:lines")

    def assemble(self, database: Database) -> None:
        whole = sql(
            "readers/staging:whole_records", lines=self.table, is_first="seconds IS NOT NULL"
        )
        database.execute(
            sql("readers/django:records", whole_records=whole) + sql("readers/statements")
        )


class PostgresReader(StagingReader):
    """One reader for all destinations, so that it can drop what they repeat of each other."""

    name = "PostgreSQL"
    table = "postgres_lines"

    def recognises(self, block: Block) -> bool:
        return _destination(block) is not None

    def claim(self, block: Block) -> str:
        return sql(f"readers/postgres:{_destination(block)}", record=_CSV_RECORD)

    def assemble(self, database: Database) -> None:
        whole = sql("readers/staging:whole_records", lines=self.table, is_first="NOT continues")
        database.execute(
            sql("readers/postgres:records", whole_records=whole) + sql("readers/statements")
        )


def _destination(block: Block) -> str | None:
    # A block may hold nothing but the rest of one long statement.
    for lines in (block.sample, block.head):
        for destination, pattern in _DESTINATIONS.items():
            if any(pattern.search(line[:1000]) for line in lines):
                return destination
    return None
