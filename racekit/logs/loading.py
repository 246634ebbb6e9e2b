"""Feeds files to the readers a block at a time, on as many threads as there are cores."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from racekit.logs import files, wrappers
from racekit.logs.analysis import Doubt, FileCoverage, FileProblem
from racekit.logs.engine import (
    Database,
    compress_later_events,
    create_block,
    literal,
    new_cursor,
    sql,
)
from racekit.logs.exports import Part
from racekit.logs.options import AnalysisOptions
from racekit.logs.readers import CLUES, READERS
from racekit.logs.readers.base import Block, Clue, Reader
from racekit.logs.readers.spans import SpanReader

_THREADS = min(os.cpu_count() or 1, 4)
_SMALL_INPUT_CHARACTERS = 4_000_000
# The events of this much text take about half of DuckDB's memory.
_LARGE_INPUT_CHARACTERS = 640_000_000
_SAMPLE_LINES = 1000


class Loader:
    def __init__(self, database: Database, names: Sequence[str], options: AnalysisOptions) -> None:
        self._database, self._names = database, names
        self._progress = options.progress
        self._log_names: list[str] = []
        """By file number. It grows as archives are opened."""
        self._spans = SpanReader(options, self._log_names)
        self._readers = [self._spans, *(reader(options, self._log_names) for reader in READERS)]
        self.notices: list[str] = []
        self.undecided: Counter[Doubt] = Counter()
        self.safe_jobs = 0

    def load(self) -> list[FileCoverage]:
        opened: list[files.LogFile] = []
        understood: list[Counter[Reader]] = []
        pending: deque[tuple[int, Future[Counter[Reader]]]] = deque()

        def wait(leave: int) -> None:
            while len(pending) > leave:
                number, future = pending.popleft()
                understood[number] += future.result()

        characters = 0
        with ThreadPoolExecutor(_THREADS) as pool:
            for number, (file, blocks) in enumerate(self._logs()):
                opened.append(file)
                understood.append(Counter())
                self._log_names.append(file.name)
                for part in blocks:
                    text = part.text
                    if characters <= _SMALL_INPUT_CHARACTERS < characters + len(text):
                        wait(0)
                        self._database.execute("RESET threads")
                    if characters <= _LARGE_INPUT_CHARACTERS < characters + len(text):
                        compress_later_events(self._database)
                    characters += len(text)
                    wait(_THREADS if characters > _SMALL_INPUT_CHARACTERS else 1)
                    pending.append((number, pool.submit(self._read, number, file, part)))
            wait(0)
        coverage = self._drop_copies(opened, understood)
        for reader in self._readers:
            if reader is not self._spans and any(reader in counts for counts in understood):
                reader.finish(self._database)
            self.notices += reader.notices
            self.undecided += reader.undecided
            self.safe_jobs += reader.safe_jobs
        self._drop_cut_last_lines(opened)
        wrappers.forget_lone_host(self._database)
        if any(self._spans in counts for counts in understood):
            self._finish_spans(coverage)
        return coverage

    def _finish_spans(self, coverage: list[FileCoverage]) -> None:
        """Spans come last, since they give way to what the logs say of the same job."""
        self._spans.finish(self._database)
        self.notices += self._spans.notices
        for number in self._spans.broken_files:
            coverage[number] = replace(coverage[number], problem=FileProblem.BROKEN_SPANS)

    def _logs(self) -> Iterator[tuple[files.LogFile, Iterator[Part]]]:
        total, earlier = files.total_bytes(self._names), 0

        def blocks(file: files.LogFile) -> Iterator[Part]:
            for block in file.parts():
                yield block
                self._progress(earlier + file.bytes_read, total)

        for name in self._names:
            for file in files.logs_in(name):
                yield file, blocks(file)
            earlier += file.bytes_read

    def _read(self, number: int, file: files.LogFile, part: Part) -> Counter[Reader]:
        understood: Counter[Reader] = Counter()
        before, text, are_pieces = part
        with new_cursor(self._database) as database:
            left = create_block(database, before, text)
            if are_pieces:
                return Counter({self._spans: self._spans.read_pieces(database, number)})
            # Sampling an export's long lines would cost more than reading them.
            if file.is_export and self._spans.read_whole(database, number):
                return Counter({self._spans: left})
            left -= wrappers.unwrap(database, text, file.name, file.head)
            if not left:
                return understood

            def offer(block: Block, untried: list[Reader]) -> bool:
                """Lets the first reader that knows the sample take its lines out of the block."""
                nonlocal left
                if (reader := next((r for r in untried if r.recognises(block)), None)) is None:
                    return False
                untried.remove(reader)
                insert = f"INSERT INTO events BY NAME SELECT {number} AS file, * FROM"
                ((rows,),) = database.execute(f"{insert} ({reader.read(block)}\n)").fetchall()
                understood[reader] += rows
                left -= rows
                if rows and left:
                    database.execute(sql("loading:drop_understood"), [number, before])
                return True

            def spread() -> Block:
                return Block(database, number, _lines(database, "spread", lines=left), file.head)

            # A reader may take any line that has its logger's prefix. So rare lines that belong
            # to another must be in the sample from the start.
            block, untried = spread(), list(self._readers)
            rare = self._rare_lines(block)
            while left and offer(replace(block, sample=[*block.sample, *rare]), untried) and left:
                block = spread()
                rare = self._rare_lines(block) if rare else []

            # Then one line of each shape that is left. A reader that took some lines may take more,
            # since it went by a sample that did not show these.
            untried = [r for r in self._readers if r in untried or understood[r]]
            while left and any(
                offer(Block(database, number, sample, file.head), untried)
                for sample in _samples(_lines(database, "shapes", condition="true"))
            ):
                pass
        return understood

    def _rare_lines(self, block: Block) -> list[str]:
        """Lines that may be in a format which the block's sample does not show."""
        unseen = [r for r in self._readers if type(r) in CLUES and not r.recognises(block)]
        clues = [CLUES[type(reader)] for reader in unseen]
        lines = _lines(block.database, "shapes", condition=_has_any(clues)) if clues else []
        samples = [replace(block, sample=sample) for sample in _samples(lines)]
        known = (next((s.sample for s in samples if r.recognises(s)), ()) for r in unseen)
        return list(dict.fromkeys(line for sample in known for line in sample))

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
                    file.lines if file.has_pieces else counts.total(),
                    formats=tuple(reader.name for reader, _ in counts.most_common()),
                    problem=file.unreadable_traces or (None if counts else file.problem),
                    same_as=None if original is file else original.name,
                    lines_cut=file.lines_cut,
                )
            )
        return coverage


def _lines(database: Database, query: str, **parts: object) -> list[str]:
    return [line for (line,) in database.execute(sql(f"loading:{query}", **parts)).fetchall()]


def _has_any(clues: Sequence[Clue]) -> str:
    marks = dict.fromkeys(mark for clue in clues for mark in clue.marks)
    return sql(
        "loading:has_clue",
        has_mark=" OR ".join(f"contains(text, {literal(mark)})" for mark in marks),
        pattern=literal("|".join(clue.pattern for clue in clues)),
    )


def _samples(lines: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(lines), _SAMPLE_LINES):
        yield lines[start : start + _SAMPLE_LINES]
