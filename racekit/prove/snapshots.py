"""Remembers a test database's rows, and puts them back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from racekit.probes import layers
from racekit.prove.databases import CannotProve, Database

MOST_ROWS = 200_000

_TABLES = """
    SELECT c.oid::regclass::text,
           (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
           array(SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = c.oid),
           array(SELECT quote_ident(tgname) FROM pg_trigger
                 WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled = 'O')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND relpersistence <> 't' AND nspname !~ '^(pg_|information_schema$)'
      AND has_table_privilege(c.oid, 'DELETE') AND has_schema_privilege(n.oid, 'USAGE')
      -- A scratch schema of racekit's has others' tables beside it.
      AND (current_schema() !~ '^racekit_' OR nspname = current_schema())
"""


class _Table(NamedTuple):
    columns: str
    children: list[str]
    """The tables whose foreign keys point at it."""
    triggers: list[str]


class Snapshot:
    def __init__(self, database: Database) -> None:
        self._database = database
        with side_connection(database) as db:
            if database.vendor == "sqlite":
                self._image = Database("sqlite", ":memory:").connect()
                db.backup(self._image)
            else:
                self._rows = _rows_of(db)
                if sum(map(len, self._rows.values())) > MOST_ROWS:
                    raise CannotProve(f"its database has more than {MOST_ROWS:,} rows to put back")

    def restore(self) -> None:
        with side_connection(self._database) as db:
            if self._database.vendor == "sqlite":
                with closing(self._image):
                    self._image.backup(db)
            else:
                self._restore_rows(db)
                db.commit()

    def _restore_rows(self, db: Any) -> None:
        cursor, now = db.cursor(), _rows_of(db)
        # Made inside the test's wrapper, whose rollback would have removed them.
        if made := now.keys() - self._rows.keys():
            cursor.execute(f"DROP TABLE {', '.join(made)} CASCADE")
        tables = _tables_of(db)
        changed = {name for name in tables if now[name] != self._rows[name]}
        changed = _with_children(changed, tables)
        triggers = [(name, trigger) for name in changed for trigger in tables[name].triggers]
        for name, trigger in triggers:
            cursor.execute(f"ALTER TABLE {name} DISABLE TRIGGER {trigger}")
        _together(cursor, [f"DELETE FROM ONLY {name}" for name in changed], None)
        filled = [name for name in changed if self._rows[name]]
        inserts = [_insert(name, tables[name].columns) for name in filled]
        _together(cursor, inserts, [self._rows[name] for name in filled])
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        for name, trigger in triggers:
            cursor.execute(f"ALTER TABLE {name} ENABLE TRIGGER {trigger}")


def unobserved_connection(database: Database) -> Any:
    token = layers.connecting.set(True)
    try:
        return database.connect()
    finally:
        layers.connecting.reset(token)


@contextmanager
def side_connection(database: Database) -> Iterator[Any]:
    with closing(unobserved_connection(database)) as db:
        if database.vendor != "sqlite":
            db.cursor().execute("SET lock_timeout = '10s'; SET extra_float_digits = 3")
        yield db


def _tables_of(db: Any) -> dict[str, _Table]:
    cursor = db.cursor()
    cursor.execute(_TABLES)
    return {name: _Table(*details) for name, *details in cursor.fetchall()}


def _with_children(names: set[str], tables: dict[str, _Table]) -> set[str]:
    children = {child for name in names for child in tables[name].children if child in tables}
    return names if children <= names else _with_children(names | children, tables)


def _insert(table: str, columns: str) -> str:
    """It takes the rows as one array of their texts."""
    table, columns = table.replace("%", "%%"), columns.replace("%", "%%")
    return (
        f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE "
        f"SELECT {columns} FROM unnest(%s::text[]::{table}[])"
    )


def _rows_of(db: Any) -> dict[str, list[str]]:
    cursor, rows = db.cursor(), {}
    for name in _tables_of(db):
        cursor.execute(f"SELECT (whole.*)::text FROM ONLY {name} AS whole LIMIT {MOST_ROWS * 2}")
        rows[name] = sorted(text for (text,) in cursor.fetchall())
    return rows


def _together(cursor: Any, writes: list[str], params: Any) -> None:
    """In one statement, so that foreign keys are checked only at its end."""
    if writes:
        named = ", ".join(f"w{number} AS ({write})" for number, write in enumerate(writes))
        cursor.execute(f"WITH {named} SELECT", params)
