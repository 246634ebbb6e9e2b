"""One reader for each format. The first to understand a line has it."""

from racekit.logs.readers.app import CsvReader, JsonReader, LogfmtReader
from racekit.logs.readers.base import Clue, Reader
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

CLUES: dict[type[Reader], Clue] = {
    TraceReader: Clue('"racekit"', ('kit"',)),
    RailsReader: Clue(
        r"\(Job ID: |ms\)  |Started [A-Z]+ \"|Completed \d\d\d ",
        ("(Job ID: ", ")  ", "Started ", "Completed "),
    ),
    SidekiqReader: Clue(' tid=|"tid":', ("pid=", 'vl":')),
    PostgresReader: Clue('LOG: |STATEMENT: |"error_severity"', ("LOG: ", "STATEMENT: ", 'verity"')),
    DjangoReader: Clue("; args=", ("; args=",)),
    CeleryReader: Clue(
        r"\] (?:received|succeeded|retry|raised|reject)|Received task: |Worker-\d+\] ",
        ("] r", "] succeeded", "Received task: ", "Worker-"),
    ),
    DramatiqReader: Clue(r"\[dramatiq\.", ("[dramatiq.",)),
    HueyReader: Clue(":huey[:.]", ("huey",)),
    ErrorReader: Clue("DoesNotExist|NoResultFound|RecordNotFound|'NoneType' object", ("No",)),
}
"""What finds a format's rare lines before a later reader can take them."""
