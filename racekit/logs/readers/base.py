"""What a reader is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from racekit.logs.analysis import Doubt
from racekit.logs.engine import Database
from racekit.logs.options import AnalysisOptions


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
    """The first lines that are left, and others from all over the block."""
    head: Sequence[str]
    """The first lines of the file."""


class Reader:
    """One instance reads a whole analysis. Several threads call `read`, on blocks in any order."""

    name = ""

    def __init__(self, options: AnalysisOptions, names: Sequence[str]) -> None:
        self.options, self.names = options, names
        self.notices: list[str] = []
        """What the user should know about how these logs were read."""
        self.undecided: Counter[Doubt] = Counter()
        """Jobs that the logs count, but do not show."""

    def recognises(self, block: Block) -> bool:
        """From the sample alone, and quickly."""
        raise NotImplementedError

    def read(self, block: Block) -> str:
        """A SELECT over `block` with a row for each line that it understands.

        It has `line` and any other columns of `events` but `file`. A line has at most one row.
        """
        raise NotImplementedError

    def finish(self, database: Database) -> None:
        """Join what spans lines or files. Called once, at the end, if `read` was called."""
