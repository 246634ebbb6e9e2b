"""One reader for each format. The first to understand a line has it."""

from racekit.logs.readers.app import CsvReader, JsonReader, LogfmtReader
from racekit.logs.readers.base import Reader
from racekit.logs.readers.plain import PlainReader
from racekit.logs.readers.rails import RailsReader, SidekiqReader
from racekit.logs.readers.sql_logs import DjangoReader, PostgresReader
from racekit.logs.readers.trace import TraceReader
from racekit.logs.readers.workers import CeleryReader, RQReader

READERS: tuple[type[Reader], ...] = (
    TraceReader,
    RailsReader,
    SidekiqReader,
    PostgresReader,
    DjangoReader,
    CeleryReader,
    RQReader,
    JsonReader,
    CsvReader,
    LogfmtReader,
    PlainReader,
)
