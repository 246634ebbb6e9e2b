"""A file as blocks of whole lines. DuckDB's own readers skip or reject dirty ones."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from racekit.errors import RacekitError
from racekit.logs.analysis import FileProblem

_BLOCK_CHARACTERS = 16_000_000
_HEAD_LINES = 20


class LogFile:
    def __init__(self, name: str) -> None:
        self.name = name
        self.lines = 0
        self.head: list[str] = []
        self.fingerprint: tuple[int, ...] = ()
        self.problem = FileProblem.EMPTY
        """What is wrong with it, if no reader understands any of it."""

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Each block, after the number of lines before it."""
        try:
            with Path(self.name).open(encoding="utf-8-sig", errors="replace") as stream:
                while block := stream.read(_BLOCK_CHARACTERS):
                    block = (block + stream.readline()).removesuffix("\n")
                    if self.problem is FileProblem.EMPTY and not block.isspace() and block:
                        self.head = block[:100_000].split("\n")[:_HEAD_LINES]
                        binary = "\0" in block[:100_000]
                        self.problem = FileProblem.BINARY if binary else FileProblem.UNRECOGNISED
                    before, self.lines = self.lines, self.lines + block.count("\n") + 1
                    self.fingerprint += (hash(block),)
                    yield before, block
        except OSError as error:
            raise RacekitError(
                f"cannot read {self.name}: {error.strerror}. Check the path and its permissions."
            ) from error
