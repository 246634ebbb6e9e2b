"""racekit's own JSON Lines."""

from __future__ import annotations

from collections.abc import Sequence

from racekit.errors import RacekitError
from racekit.events import TRACE_VERSION, EventKind, Site
from racekit.logs.engine import Database, sql
from racekit.logs.files import LogFile

CANDIDATE_LINE = """contains(text, '"racekit"')"""


def read(database: Database, files: Sequence[LogFile]) -> None:
    database.execute(
        sql("readers/trace_parse"),
        {"kinds": [kind.value for kind in EventKind], "version": TRACE_VERSION},
    )
    _refuse_newer_version(database, files)
    _drop_repeats(database, files)
    database.execute(sql("readers/trace_events"))


def _refuse_newer_version(database: Database, files: Sequence[LogFile]) -> None:
    newer = database.execute(
        "SELECT file, line, racekit FROM trace WHERE racekit > ? LIMIT 1", [TRACE_VERSION]
    ).fetchone()
    if newer:
        file, line, version = newer
        raise RacekitError(
            f"{Site(files[file].name, line)} is in trace version {version}, and this racekit "
            f"reads up to version {TRACE_VERSION}. Upgrade racekit to analyze it."
        )


def _drop_repeats(database: Database, files: Sequence[LogFile]) -> None:
    """Overlapping copies of one trace are harmless. Two runs under one name would be mixed up."""
    shared = "SELECT 1 FROM trace GROUP BY scope, position HAVING count(*) > 1 LIMIT 1"
    if not database.execute(shared).fetchall():
        return
    clash = database.execute(sql("readers/trace_repeats")).fetchone()
    if clash:
        first, second = (Site(files[site["file"]].name, site["line"]) for site in clash)
        raise RacekitError(
            f"{first} and {second} are different events with the same process and seq. "
            "Analyze each run by itself, or give each its own process name."
        )
