"""Settles between the recorder's lines and Rails' own, and finds the paths of a test run."""

from __future__ import annotations

from collections.abc import Sequence

from racekit.events import Site
from racekit.logs.analysis import SuiteEnqueue
from racekit.logs.engine import Database, exists, sql
from racekit.text import count


def _has_recorder(database: Database) -> bool:
    return exists(database, "duckdb_tables() WHERE table_name = 'recorded_processes'")


def prefer_the_recorder(database: Database) -> list[str]:
    """Returns what the user should know of it."""
    if not _has_recorder(database):
        return []
    if exists(database, "recorded_tests"):
        database.execute(sql("recorded:test_logs"))
    if not exists(database, "events WHERE complete AND seq IS NULL AND job_key IS NOT NULL"):
        return []
    database.execute(sql("recorded:repeated"))
    ((jobs,),) = database.execute(sql("recorded:passed_over")).fetchall()
    notice = (
        f"Rails logged {count(jobs, 'enqueue')} that the recorder, in the same process, passed "
        "over as safe or never saw go out."
    )
    return [notice] if jobs else []


def has_blind_spots(database: Database) -> bool:
    return _has_recorder(database) and exists(database, "recorded_processes WHERE incomplete")


def suite_enqueues(database: Database, names: Sequence[str]) -> dict[Site, SuiteEnqueue]:
    """The enqueues that tests made, by their line in the log."""
    if not _has_recorder(database):
        return {}
    rows = database.execute("FROM recorded_tests").fetchall()
    return {Site(names[file], line): SuiteEnqueue(*path) for file, line, *path in rows}
