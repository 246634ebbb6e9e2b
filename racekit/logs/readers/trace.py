"""racekit's own JSON Lines: a lab trace, or the recorder's log behind any logging prefix."""

from __future__ import annotations

from racekit.errors import RacekitError
from racekit.events import TRACE_VERSION, Site
from racekit.logs.engine import Database, sql
from racekit.logs.readers.base import Block, Reader


class TraceReader(Reader):
    name = "racekit"

    def recognises(self, block: Block) -> bool:
        return any('"racekit"' in line for line in block.sample)

    def read(self, block: Block) -> str:
        newer = block.database.execute(sql("readers/trace_newer"), [TRACE_VERSION]).fetchone()
        if newer:
            line, version = newer
            raise RacekitError(
                f"{Site(self.names[block.file], line)} is in trace version {version}, and this "
                f"racekit reads up to version {TRACE_VERSION}. Upgrade racekit to analyze it."
            )
        return sql("readers/trace").replace("$file", str(block.file))

    def finish(self, database: Database) -> None:
        """Overlapping copies of a trace are harmless. Two runs under one name would be mixed up."""
        if clash := database.execute(sql("readers/trace_clash")).fetchone():
            first, second = (Site(self.names[file], line) for file, line in clash)
            raise RacekitError(
                f"{first} and {second} are different events with the same process and seq. "
                "Analyze each run by itself, or give each its own process name."
            )
