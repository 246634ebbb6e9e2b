"""One reader for each format. The first to understand a line has it."""

from racekit.logs.readers.app import CsvReader, JsonReader, LogfmtReader
from racekit.logs.readers.base import Reader
from racekit.logs.readers.errors import ErrorReader
from racekit.logs.readers.plain import PlainReader
from racekit.logs.readers.rails import RailsReader, SidekiqReader
from racekit.logs.readers.sql_logs import DjangoReader, PostgresReader
from racekit.logs.readers.trace import TraceReader
from racekit.logs.readers.workers import CeleryReader, DramatiqReader, HueyReader, RQReader

READERS: tuple[type[Reader], ...] = (
    TraceReader,
    RailsReader,
    SidekiqReader,
    PostgresReader,
    DjangoReader,
    CeleryReader,
    RQReader,
    DramatiqReader,
    HueyReader,
    ErrorReader,
    JsonReader,
    CsvReader,
    LogfmtReader,
    PlainReader,
)

CLUES: dict[type[Reader], str] = {
    TraceReader: '"racekit"',
    RailsReader: r"\(Job ID: |ms\)  |Started [A-Z]+ \"|Completed \d\d\d ",
    SidekiqReader: ' tid=|"tid":',
    PostgresReader: 'LOG: |STATEMENT: |"error_severity"',
    DjangoReader: "; args=",
    CeleryReader: r"\] (?:received|succeeded|retry|raised|reject)|Received task: |Worker-\d+\] ",
    DramatiqReader: r"\[dramatiq\.",
    HueyReader: ":huey[:.]",
    ErrorReader: "DoesNotExist|NoResultFound|RecordNotFound|'NoneType' object",
}
"""Patterns for DuckDB that find a format's rare lines before a later reader can take them."""
