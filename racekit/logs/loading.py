"""Feeds files to the readers a block at a time, on as many threads as there are cores."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from racekit.logs import files, wrappers
from racekit.logs.analysis import Doubt, FileCoverage
from racekit.logs.engine import Database, create_block, sql
from racekit.logs.options import AnalysisOptions
from racekit.logs.readers import READERS
from racekit.logs.readers.base import Block, Reader

_THREADS = min(os.cpu_count() or 1, 4)
_SAMPLE = """
    SELECT text FROM (
        (FROM block LIMIT 100) UNION ALL (FROM block WHERE hash(line) % (1 + ? // 300) = 0)
    )
"""


class Loader:
    def __init__(self, database: Database, names: Sequence[str], options: AnalysisOptions) -> None:
        self._database, self._names = database, names
        self._progress = options.progress
        self._readers = [reader(options, names) for reader in READERS]
        self.notices: list[str] = []
        self.undecided: Counter[Doubt] = Counter()

    def load(self) -> list[FileCoverage]:
        opened = [files.LogFile(name) for name in self._names]
        understood: list[Counter[Reader]] = [Counter() for _ in opened]
        pending: deque[tuple[int, Future[Counter[Reader]]]] = deque()

        def wait(leave: int) -> None:
            while len(pending) > leave:
                number, future = pending.popleft()
                understood[number] += future.result()

        total = files.total_bytes(self._names)
        with ThreadPoolExecutor(_THREADS) as pool:
            for number, file in enumerate(opened):
                for before, text in file.blocks():
                    wait(_THREADS)
                    pending.append((number, pool.submit(self._read, number, file, before, text)))
                    self._progress(sum(each.bytes_read for each in opened), total)
            wait(0)
        coverage = self._drop_copies(opened, understood)
        for reader in self._readers:
            if any(reader in counts for counts in understood):
                reader.finish(self._database)
            self.notices += reader.notices
            self.undecided += reader.undecided
        self._drop_cut_last_lines(opened)
        wrappers.forget_lone_host(self._database)
        return coverage

    def _read(self, number: int, file: files.LogFile, before: int, text: str) -> Counter[Reader]:
        understood: Counter[Reader] = Counter()
        with self._database.cursor() as database:
            database.execute("SET enable_progress_bar = false")
            left = create_block(database, before, text)
            left -= wrappers.unwrap(database, text, file.name, file.head)
            untried, used = list(self._readers), None
            while left:
                if used:
                    database.execute(
                        "DELETE FROM block WHERE line IN "
                        "(SELECT line FROM events WHERE file = ? AND line > ?)",
                        [number, before],
                    )
                sample = [line for (line,) in database.execute(_SAMPLE, [left]).fetchall()]
                block = Block(database, number, sample, file.head)
                if (used := next((r for r in untried if r.recognises(block)), None)) is None:
                    break
                untried.remove(used)
                insert = f"INSERT INTO events BY NAME SELECT {number} AS file, * FROM"
                ((rows,),) = database.execute(f"{insert} ({used.read(block)}\n)").fetchall()
                understood[used] += rows
                left -= rows
        return understood

    def _drop_cut_last_lines(self, opened: list[files.LogFile]) -> None:
        for number, file in enumerate(opened):
            if file.unfinished_line:
                line = {"file": number, "line": file.lines, "text": file.unfinished_line}
                ((events,),) = self._database.execute(
                    sql("loading:drop_cut_last_line"), line
                ).fetchall()
                if events:
                    self.notices.append(
                        f"{file.name}:{file.lines} has no line break and may have been cut short, "
                        "so it was left out. If it is whole, end it with a line break."
                    )

    def _drop_copies(
        self, opened: list[files.LogFile], understood: list[Counter[Reader]]
    ) -> list[FileCoverage]:
        originals: dict[object, files.LogFile] = {}
        coverage = []
        for number, (file, counts) in enumerate(zip(opened, understood, strict=True)):
            original = originals.setdefault(file.fingerprint, file)
            if original is not file:
                self._database.execute("DELETE FROM events WHERE file = ?", [number])
            coverage.append(
                FileCoverage(
                    file.name,
                    file.lines,
                    counts.total(),
                    formats=tuple(reader.name for reader, _ in counts.most_common()),
                    problem=None if counts else file.problem,
                    same_as=None if original is file else original.name,
                    lines_cut=file.lines_cut,
                )
            )
        return coverage
