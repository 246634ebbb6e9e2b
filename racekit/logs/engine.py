"""DuckDB, kept offline, within a memory limit and out of the working directory."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import duckdb

from racekit.errors import RacekitError

Database = duckdb.DuckDBPyConnection

_MEMORY_LIMIT = "1200MB"
# The bar would be drawn on standard output, which may be carrying JSON.
_EACH_CONNECTION = "SET enable_progress_bar = false; SET search_path = 'memory,store';"

_defining = threading.Lock()


@cache
def _read(name: str) -> str:
    file, _, query = name.partition(":")
    text = files(__package__).joinpath(f"{file}.sql").read_text(encoding="utf-8")
    if not query:
        return text
    return text.split(f"\n-- name: {query}\n")[1].partition("\n-- name: ")[0]


def sql(name: str, /, **parts: object) -> str:
    """The text of a .sql file, or with `file:query` the part of it under `-- name: query`.

    Each `$part` is filled in. Other dollar signs are left to DuckDB.
    """
    return re.sub(r"\$(\w+)", lambda found: str(parts.get(found[1], found[0])), _read(name))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def define(database: Database, name: str, *, unless_table: str) -> None:
    """Runs a file of definitions, unless an earlier block has, and so created that table."""
    with _defining:
        if not exists(database, f"duckdb_tables() WHERE table_name = '{unless_table}'"):
            database.execute(sql(name))


def exists(database: Database, rows: str) -> bool:
    """Whether there are such rows. Steps ask first, as planning is most of a small log's cost."""
    return bool(database.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchall())


def find_zone(database: Database, name: str) -> str:
    """DuckDB's spelling of the time zone that the user named."""
    known = "SELECT name FROM pg_timezone_names() WHERE lower(name) = lower(?)"
    if (row := database.execute(known, [name]).fetchone()) is None:
        raise RacekitError(f"there is no time zone {name!r}. Name one as in Europe/Berlin or UTC.")
    return str(row[0])


def create_block(database: Database, before: int, text: str) -> int:
    """Makes the table `block`, and counts its lines. A file is 3 times as fast as a parameter."""
    with NamedTemporaryFile(prefix="racekit-analyze-") as file:
        file.writelines((text.replace("\x01", " ").encode(), b"\n"))
        file.flush()
        values = {"before": before, "path": file.name, "size": file.tell() + 1024}
        ((lines,),) = database.execute(sql("loading:block"), values).fetchall()
    return int(lines)


def new_cursor(database: Database) -> Database:
    """A connection for one thread, with temporary tables of its own."""
    cursor = database.cursor()
    cursor.execute(_EACH_CONNECTION)
    return cursor


def compress_later_events(database: Database) -> None:
    """From now on, each large insert into `events` is compressed and written to disk."""
    database.execute("SET enable_optimistic_write = true")


@contextmanager
def connect() -> Iterator[Database]:
    with (
        TemporaryDirectory(prefix="racekit-analyze-") as spill_directory,
        duckdb.connect(
            config={
                # Each thread reserves about 70 MB of address space. The loader adds more of them
                # once the input proves large.
                "threads": 1,
                "async_threads": 0,
                "autoinstall_known_extensions": False,
                # A checkpoint would rewrite every table, for a database that nobody reopens.
                "checkpoint_threshold": "1000GB",
                # Until `compress_later_events`, since compressing pays only in place of spilling.
                "enable_optimistic_write": False,
                "memory_limit": _MEMORY_LIMIT,
                "temp_directory": spill_directory,
            }
        ) as database,
    ):
        try:
            store = sql("store", path=literal(str(Path(spill_directory, "events.duckdb"))))
            database.execute(store + _EACH_CONNECTION)
            database.execute(sql("schema") + sql("macros") + sql("wrappers:setup"))
            yield database
        except (duckdb.OutOfMemoryException, duckdb.IOException, OSError) as error:
            raise RacekitError(
                f"the analysis ran out of memory or of space in {spill_directory}. "
                "Give it fewer files at a time, or point TMPDIR at a larger disk."
            ) from error
        except RuntimeError as error:
            # DuckDB's only sign of a Ctrl-C that arrives during a query.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise
