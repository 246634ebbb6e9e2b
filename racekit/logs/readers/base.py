"""What a reader is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

from racekit.logs.analysis import Doubt
from racekit.logs.engine import Database, sql
from racekit.logs.options import AnalysisOptions
from racekit.logs.stamps import stamp_columns


@dataclass(frozen=True)
class Block:
    """Some lines of one file, as the table `block` on this connection.

    Its columns are `line`, `text`, and what a wrapper such as Docker's said about the line:
    `host` and `source` (hashes; the source is a container, a dyno or a pid), `stamp`, `zoned` and
    `resolution`. Lines that an earlier reader understood are gone from it.
    """

    database: Database
    file: int
    sample: Sequence[str]
    """Some of the lines that are left, with very long tokens shortened.

    At first they come from all over the block. Later samples hold a line of each shape that no
    reader has understood, so a block may be read again for the lines that are left.
    """
    head: Sequence[str]
    """The first lines of the file."""


@dataclass(frozen=True)
class Clue:
    pattern: str
    """For DuckDB. It may match other formats' lines too."""
    marks: tuple[str, ...]
    """Each line of the format that the pattern matches has one of these, so others are not tried.

    The search stops at every occurrence of a mark's first character, so that should be a rare one.
    """


class Reader:
    """One instance reads a whole analysis. Several threads call `read`, on blocks in any order."""

    name = ""
    sign: re.Pattern[str]
    """Found only in lines of this format. A reader that needs more overrides `recognises`."""

    def __init__(self, options: AnalysisOptions, names: Sequence[str]) -> None:
        self.options, self.names = options, names
        self.notices: list[str] = []
        """What the user should know about how these logs were read."""
        self.undecided: Counter[Doubt] = Counter()
        """Jobs that the logs count, but do not show."""
        self.safe_jobs = 0
        """Jobs that the logs only count, as safe."""

    def recognises(self, block: Block) -> bool:
        """From the sample alone, and quickly."""
        return any(map(self.sign.search, block.sample))

    def read(self, block: Block) -> str:
        """A SELECT over `block` with a row for each line that it understands.

        It has `line` and any other columns of `events` but `file`. A line has at most one row.
        """
        raise NotImplementedError

    def finish(self, database: Database) -> None:
        """Join what spans lines or files. Called once, at the end, if `read` was called."""


class StagingReader(Reader):
    """For formats whose records span lines, and so may span blocks.

    It keeps the lines that it understands in `table`, and makes events of them at the end.
    """

    table = ""
    _creating = Lock()

    def claim(self, block: Block) -> str:
        """A SELECT of the block's own lines, with their stamp's text as `written`.

        It passes on the wrapper's `stamp`, `zoned` and `resolution`, for lines that have no stamp.
        """
        raise NotImplementedError

    def assemble(self, database: Database) -> None:
        """Insert the events that `table` tells of."""
        raise NotImplementedError

    def read(self, block: Block) -> str:
        database = block.database
        database.execute(sql("readers/staging:macros"))
        database.execute(f"CREATE OR REPLACE TEMP TABLE claimed AS {self.claim(block)}")
        examples = database.execute("SELECT written FROM claimed WHERE written <> '' LIMIT 50")
        columns = stamp_columns("written", [written for (written,) in examples.fetchall()])
        rows = sql("readers/staging:rows", file=block.file, stamp_columns=columns)
        with self._creating:
            database.execute(f"CREATE TABLE IF NOT EXISTS {self.table} AS {rows} LIMIT 0")
        database.execute(f"INSERT INTO {self.table} BY NAME {rows}")
        return "SELECT line FROM claimed"

    def finish(self, database: Database) -> None:
        # The loader has dropped the events of files that only repeat another.
        database.execute(f"DELETE FROM {self.table} WHERE file NOT IN (SELECT file FROM events)")
        self.assemble(database)
        database.execute(f"DROP TABLE {self.table}")
