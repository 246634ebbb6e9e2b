"""One reader for each format. The first to understand a line has it."""

from racekit.logs.readers.base import Reader
from racekit.logs.readers.trace import TraceReader

READERS: tuple[type[Reader], ...] = (TraceReader,)
