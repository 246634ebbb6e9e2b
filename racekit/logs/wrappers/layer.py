"""One wrapper, as the SQL that takes a line apart."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    parts: str
    """An expression over `text`. The others see its value as `parts`."""
    message: str
    """NULL for a line that this wrapper is not around."""
    time: str = "NULL"
    host: str = "NULL"
    source: str = "NULL"
    partial: str = "false"
    """The message goes on in the next line of the same `stream`."""
    stream: str = "NULL"

    def select(self) -> str:
        return f"""
            SELECT
                * EXCLUDE (parts),
                {self.message} AS message,
                nullif({self.time}::VARCHAR, '') AS said_time,
                nullif({self.host}::VARCHAR, '') AS said_host,
                nullif({self.source}::VARCHAR, '') AS said_source,
                coalesce({self.partial}, false) AS partial,
                {self.stream}::VARCHAR AS stream
            FROM (SELECT *, {self.parts} AS parts FROM block)
        """
