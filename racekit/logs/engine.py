"""DuckDB, kept offline, within a memory limit and out of the working directory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from tempfile import TemporaryDirectory

import duckdb

from racekit.errors import RacekitError

Database = duckdb.DuckDBPyConnection

_MEMORY_LIMIT = "1200MB"


@cache
def sql(name: str) -> str:
    return files("racekit.logs").joinpath(f"{name}.sql").read_text(encoding="utf-8")


def exists(database: Database, rows: str) -> bool:
    """Planning a step can cost more than running it on a small log, so steps ask first."""
    return bool(database.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchall())


@contextmanager
def connect() -> Iterator[Database]:
    with (
        TemporaryDirectory(prefix="racekit-analyze-") as spill_directory,
        duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "memory_limit": _MEMORY_LIMIT,
                "temp_directory": spill_directory,
            }
        ) as database,
    ):
        database.execute(sql("schema") + sql("macros") + sql("wrappers/macros"))
        try:
            yield database
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise RacekitError(
                f"the analysis ran out of memory or of space in {spill_directory}. "
                "Give it fewer files at a time, or point TMPDIR at a larger disk."
            ) from error
        except RuntimeError as error:
            # DuckDB's only sign of a Ctrl-C that arrives during a query.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise
