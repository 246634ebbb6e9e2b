"""A job's error with no worker's log around it: a bare traceback, or an error tracker's."""

from __future__ import annotations

import re

from racekit.logs.engine import Database, sql
from racekit.logs.readers.base import Block, Reader


class ErrorReader(Reader):
    name = "traceback"
    sign = re.compile(
        r"^[\w.:]{0,200}(DoesNotExist|NoResultFound|ObjectDeletedError|RecordNotFound"
        r"|DeserializationError)\b|^AttributeError: 'NoneType'"
    )

    def read(self, block: Block) -> str:
        block.database.execute(sql("readers/staging:macros"))
        return sql("readers/errors:events", file=block.file)

    def finish(self, database: Database) -> None:
        database.execute(sql("readers/errors:repeats"))
