"""racekit's own JSON Lines: a lab trace, or the recorder's log behind any logging prefix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import inf

from racekit.errors import RacekitError
from racekit.events import TRACE_VERSION, Site
from racekit.logs.analysis import Doubt
from racekit.logs.engine import Database, sql
from racekit.logs.options import AnalysisOptions
from racekit.logs.readers.base import Block, Reader
from racekit.text import count


class TraceReader(Reader):
    name = "racekit"

    def __init__(self, options: AnalysisOptions, names: Sequence[str]) -> None:
        super().__init__(options, names)
        self._own_lines: list[tuple[str, int | None, list[str] | None, list[str] | None]] = []
        self._safe_counts: set[tuple[str, int, int | None, int]] = set()
        self._processes: list[tuple[object, ...]] = []
        self._tests: list[tuple[object, ...]] = []

    def recognises(self, block: Block) -> bool:
        return any('"racekit"' in line for line in block.sample)

    def read(self, block: Block) -> str:
        newer = block.database.execute(
            sql("readers/trace:newer_version"), [TRACE_VERSION]
        ).fetchone()
        if newer:
            line, version = newer
            raise RacekitError(
                f"{Site(self.names[block.file], line)} is in trace version {version}, and this "
                f"racekit reads up to version {TRACE_VERSION}. Upgrade racekit to analyze it."
            )
        self._own_lines += block.database.execute(sql("readers/trace:notices")).fetchall()
        self._safe_counts.update(block.database.execute(sql("readers/trace:safe_jobs")).fetchall())
        for rows, query in (self._processes, "processes"), (self._tests, "tests"):
            found = block.database.execute(sql(f"readers/trace:{query}")).fetchall()
            rows += [(block.file, *row) for row in found]
        return sql("readers/trace:events", file=block.file)

    def finish(self, database: Database) -> None:
        self._refuse_clashes(database)
        dropped: Counter[str] = Counter()
        for process, total, *_ in self._own_lines:
            dropped[process] = max(dropped[process], total or 0)
        self.undecided[Doubt.RATE_LIMITED] = dropped.total()
        problems = {problem for *_, said, _ in self._own_lines for problem in said or () if problem}
        self.notices += [f"The recorder had a blind spot: {one}" for one in sorted(problems)]
        if unseen := {name for *_, names in self._own_lines for name in names or () if name}:
            self.notices.append(
                f"The application loads {', '.join(sorted(unseen))}. The recorder sees only Active "
                "Record's transactions, and the jobs of Active Job and Sidekiq."
            )
        self._count_safe_jobs()
        if self._processes:
            database.execute(sql("readers/trace:tables"))
            _fill(database, "recorded_processes", self._processes)
            _fill(database, "recorded_tests", self._tests)

    def _count_safe_jobs(self) -> None:
        """The counts name no job or row, so only a time can select among them."""
        selection = self.options.selection
        if selection.jobs or selection.entities:
            return
        since = selection.since.timestamp() * 1e6 if selection.since else -inf
        until = selection.until.timestamp() * 1e6 if selection.until else inf
        counts = self._safe_counts
        self.safe_jobs = sum(n for _, _, stamp, n in counts if stamp and since <= stamp <= until)
        if self.safe_jobs:
            self.notices.append(
                f"The recorder counted {count(self.safe_jobs, 'job')} as safe: no transaction "
                "that wrote was open at the enqueue."
            )

    def _refuse_clashes(self, database: Database) -> None:
        """Overlapping copies of a trace are harmless. Two runs under one name would be mixed up."""
        if clash := database.execute(sql("readers/trace:clash")).fetchone():
            first, second = (Site(self.names[file], line) for file, line in clash)
            raise RacekitError(
                f"{first} and {second} are different events with the same process and seq. "
                "Analyze each run by itself, or give each its own process name."
            )


def _fill(database: Database, table: str, rows: Sequence[tuple[object, ...]]) -> None:
    if columns := [list(column) for column in zip(*rows, strict=True)]:
        unnested = ", ".join("unnest(?)" for _ in columns)
        database.execute(f"INSERT INTO {table} SELECT {unnested}", columns)
