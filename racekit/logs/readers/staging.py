"""For formats whose records span lines, and so may span blocks."""

from __future__ import annotations

from collections.abc import Sequence
from threading import Lock

from racekit.logs.engine import Database, sql
from racekit.logs.options import AnalysisOptions
from racekit.logs.readers.base import Block, Reader
from racekit.logs.stamps import stamp_columns


class StagingReader(Reader):
    """Keeps the lines that it understands in `table`, and makes events of them at the end."""

    table = ""

    def __init__(self, options: AnalysisOptions, names: Sequence[str]) -> None:
        super().__init__(options, names)
        self._creating = Lock()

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
