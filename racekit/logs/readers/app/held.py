"""Keeps what is needed to read records again, once the values of every file are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from threading import Lock

from racekit.logs.engine import Database, new_cursor, sql
from racekit.logs.readers.app import values
from racekit.logs.readers.app.shapes import Shape
from racekit.logs.readers.app.survey import Survey
from racekit.logs.readers.app.syntax import Record, Syntax
from racekit.logs.readers.base import Block

_EXAMPLES = 100
_MOST_SHAPES = 200


@dataclass(frozen=True)
class _Lines:
    """The first lines of one shape in one file."""

    shape: Shape
    roles: dict[str, list[str]]
    syntax: Syntax
    texts: Sequence[tuple[int, str]]


@dataclass(frozen=True)
class _Part:
    table: str
    file: int
    syntax: Syntax


class Held:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = Lock()
        self._lines: dict[tuple[int, str, frozenset[str]], _Lines] = {}
        self.parts: list[_Part] = []
        self.unknown: dict[int, Counter[str]] = {}
        """For each file, the lines of each event that has no meaning but may matter."""

    def keep(self, block: Block, syntax: Syntax, found: Survey) -> None:
        unknown = values.strangers(found.shapes, found.roles)
        hoped = values.hopeful(found.shapes, found.roles)
        wanted = [shape for shape in hoped if shape.meaning not in {None, "ignore"}]
        keys = {shape.key for shape in wanted}
        wanted += [shape for shape in unknown if shape.key not in keys]
        self._keep_examples(block, syntax, found, wanted[:_MOST_SHAPES])
        is_open = bool(wanted) and values.leaves_open(hoped, found.roles)
        with self._lock:
            for shape in unknown:
                self.unknown.setdefault(block.file, Counter())[shape.event] += shape.lines
            if not is_open:
                return
            table = f"held_{self._name}_{len(self.parts)}"
            self.parts.append(_Part(table, block.file, syntax))
        listed = ", ".join(shape.key for shape in wanted)
        block.database.execute(sql("readers/app/events:hold", table=table, shapes=listed))

    def _keep_examples(
        self, block: Block, syntax: Syntax, found: Survey, shapes: Sequence[Shape]
    ) -> None:
        """The earliest block wins, so that the order in which threads finish does not matter."""

        def place(shape: Shape) -> tuple[int, str, frozenset[str]]:
            return block.file, shape.event, frozenset(shape.roles)

        def is_first(shape: Shape) -> bool:
            kept = self._lines.get(place(shape))
            return kept is None or shape.first_line < kept.shape.first_line

        if not (new := {shape.key: shape for shape in shapes if is_first(shape)}):
            return
        query = sql("readers/app/events:first_lines", shapes=", ".join(new), most=_EXAMPLES)
        texts: dict[str, list[tuple[int, str]]] = {}
        for key, line, text in block.database.execute(query).fetchall():
            texts.setdefault(key, []).append((line, text))
        with self._lock:
            for key, lines in texts.items():
                if is_first(shape := new[key]):
                    self._lines[place(shape)] = _Lines(shape, found.roles, syntax, lines)

    def examples(self, files: set[int]) -> list[values.Example]:
        return [
            values.Example(file, line, lines.shape, record, lines.roles)
            for (file, *_), lines in self._lines.items()
            if file in files
            for line, record in _records(lines)
        ]

    def blocks(self, database: Database, files: set[int]) -> Iterator[tuple[Block, Syntax]]:
        for part in self.parts:
            if part.file in files:
                with new_cursor(database) as cursor:
                    cursor.execute(
                        f"CREATE TEMP VIEW block AS SELECT * EXCLUDE (shape) FROM {part.table}"
                    )
                    rows = cursor.execute(
                        sql("readers/app/events:held_sample", table=part.table)
                    ).fetchall()
                    yield Block(cursor, part.file, [text for (text,) in rows], ()), part.syntax

    def drop(self, database: Database) -> None:
        for part in self.parts:
            database.execute(f"DROP TABLE {part.table}")


def _records(lines: _Lines) -> Iterator[tuple[int, Record]]:
    return ((line, lines.syntax.record(text)) for line, text in lines.texts)
