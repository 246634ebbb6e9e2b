"""Counts a jobs table's rows by kind, in a sample if the table is large."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from psycopg import Connection
from psycopg.sql import SQL, Composable, Identifier

from racekit.doctor.layout import Columns, Layout, layout_of, status_column, task_column
from racekit.doctor.libraries import sibling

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
class Census:
    layout: Layout
    job_types: list[str]
    finished: int
    unclear: int
    """Rows that may be finished or not."""
    has_hidden_rows: bool


def take_census(db: Connection[Any], table: str, size_bytes: int) -> Census:
    """`table` is spelled and quoted by the server."""
    described = db.execute(SQL("TABLE {} LIMIT 0").format(SQL(table))).description or ()
    columns = {column.name: column.type_display for column in described}
    share = min(1.0, _SAMPLED_BYTES / max(size_bytes, 1))
    sample = SQL("{} TABLESAMPLE SYSTEM ({})").format(SQL(table), share * 100)
    status = status_column(columns)
    labels = [label for (label,) in db.execute(_LABELS, {"table": table, "column": status})]
    layout = layout_of(columns, _values(db, sample, status) + labels)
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
    values = _values(db, sample, task_column(columns))
    if not table.endswith("_private_jobs"):
        return values
    # Graphile Worker keeps the names in a table of their own.
    query = SQL("SELECT id::text, identifier FROM {}").format(SQL(sibling(table, "tasks")))
    names = dict(db.execute(query).fetchall())
    return [names.get(value, value) for value in values]
