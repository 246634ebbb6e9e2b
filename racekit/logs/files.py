"""Files into the `lines` table, a block at a time, with exact line numbers."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from racekit.errors import RacekitError
from racekit.logs.analysis import FileCoverage, FileProblem
from racekit.logs.engine import Database, sql

_BLOCK_CHARACTERS = 4_000_000


@dataclass(frozen=True, slots=True)
class LogFile:
    name: str
    number: int
    """The `file` of its rows. Files with the same text share the first one's."""
    lines: int
    blank: bool
    binary: bool


def load(database: Database, paths: Sequence[Path]) -> list[LogFile]:
    numbers_by_digest: dict[bytes, int] = {}
    loaded = []
    for number, path in enumerate(paths):
        digest = hashlib.sha256()
        lines, blank, binary = 0, True, False
        for block in _blocks(path):
            database.execute(sql("load_block"), {"file": number, "before": lines, "block": block})
            digest.update(block.encode())
            lines += block.count("\n") + 1
            blank = blank and not block.strip()
            binary = binary or "\0" in block
        original = numbers_by_digest.setdefault(digest.digest(), number)
        if original != number:
            database.execute("DELETE FROM lines WHERE file = ?", [number])
        loaded.append(LogFile(str(path), original, lines, blank, binary))
    return loaded


def coverage(database: Database, loaded: Sequence[LogFile]) -> list[FileCoverage]:
    understood: dict[int, int] = dict(database.execute(sql("lines_understood")).fetchall())
    return [
        FileCoverage(
            file.name,
            file.lines,
            understood.get(file.number, 0),
            problem=None if file.number in understood else _problem(file),
            same_as=None if file.number == number else loaded[file.number].name,
        )
        for number, file in enumerate(loaded)
    ]


def _problem(file: LogFile) -> FileProblem:
    if file.blank:
        return FileProblem.EMPTY
    return FileProblem.BINARY if file.binary else FileProblem.UNRECOGNISED


def _blocks(path: Path) -> Iterator[str]:
    """Whole lines. DuckDB's own file readers skip or reject dirty ones, shifting the numbers."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            while block := stream.read(_BLOCK_CHARACTERS):
                yield (block + stream.readline()).removesuffix("\n")
    except IsADirectoryError as error:
        raise RacekitError(f"{path} is a directory. Name its files, as in {path}/*.") from error
    except OSError as error:
        raise RacekitError(
            f"cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from error
