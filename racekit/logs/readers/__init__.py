"""One reader for each format. Each turns the rows of `lines` that it knows into `events`."""

from __future__ import annotations

from collections.abc import Sequence

from racekit.logs.engine import Database
from racekit.logs.files import LogFile
from racekit.logs.readers import plain, trace

_READERS = (trace, plain)


def read(database: Database, files: Sequence[LogFile]) -> None:
    for reader in _READERS:
        # Planning a reader's SQL costs more than running it on a small log.
        probe = f"SELECT 1 FROM lines WHERE {reader.CANDIDATE_LINE} LIMIT 1"
        if database.execute(probe).fetchall():
            database.execute(
                f"CREATE OR REPLACE VIEW candidates AS FROM lines WHERE {reader.CANDIDATE_LINE}"
            )
            reader.read(database, files)
