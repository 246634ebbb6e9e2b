"""The files that the user's paths stand for, and each of them as blocks of whole lines.

Python reads them, because DuckDB's own readers skip or reject dirty lines.
"""

from __future__ import annotations

import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO

from racekit.errors import RacekitError
from racekit.logs import archives, exports
from racekit.logs.analysis import FileProblem

STANDARD_INPUT = "-"
DEFAULT_MAPPING = Path("racekit-mapping.toml")
_NO_LOG = re.compile(r"(?i)\..*|(readme|licen[cs]e)(\.txt)?|.*\.(md|rst|html|toml)")

LINE_LIMIT = 4_000_000
"""A line of up to this many characters is always read whole. A longer one may lose its end."""

# DuckDB copies an insert a second time unless it has more than about 120,000 rows.
_BLOCK_CHARACTERS = 32_000_000
_HEAD_LINES = 20
_HEAD_CHARACTERS = 100_000
# What becomes of UTF-16's byte-order mark. Read on, its lines would be numbered wrongly.
_NOT_UTF_8 = "\ufffd\ufffd"


def expand(paths: Sequence[Path]) -> list[str]:
    names = [str(file) for path in paths for file in _files(path)]
    if names.count(STANDARD_INPUT) > 1:
        raise RacekitError("standard input can be read only once. Give `-` once.")
    return names


def total_bytes(names: Sequence[str]) -> int | None:
    """None if one of them is a pipe."""
    if STANDARD_INPUT in names or not all(os.path.isfile(name) for name in names):  # noqa: PTH113
        return None
    return sum(Path(name).stat().st_size for name in names)


def _files(path: Path) -> list[Path]:
    if str(path) == STANDARD_INPUT:
        return [path]
    # Unlike Path's own methods, these do not raise for a path that may not be looked at.
    if os.path.isdir(path):  # noqa: PTH112
        if found := sorted(_walk(path)):
            return found
        raise RacekitError(f"the directory {path} holds no logs. Name one that does.")
    if os.path.lexists(path) or glob.escape(str(path)) == str(path):
        return [path]
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if found := sorted({file for m in matches for file in (_walk(m) if m.is_dir() else [m])}):
        return found
    raise RacekitError(f"no file matches {path}. Check the path and the pattern.")


def _walk(directory: Path) -> Iterator[Path]:
    """Regular files only: opening a socket or a named pipe could wait for ever."""
    for parent, directories, names in os.walk(directory, onerror=_refuse):
        directories[:] = [name for name in directories if not name.startswith(".")]
        for name in names:
            file = Path(parent, name)
            if not _NO_LOG.fullmatch(name) and file.is_file():
                yield file


def _refuse(error: OSError) -> None:
    raise RacekitError(
        f"cannot read {error.filename}: {error.strerror}. Check the directory's permissions."
    ) from error


def logs_in(name: str) -> Iterator[LogFile]:
    """The file, or each log in it if it is an archive. Read one before asking for the next."""
    empty = True
    with archives.explaining(name), _open(name) as raw:
        for member, content in archives.unpack(name, raw):
            path = Path(member.removeprefix(name))
            hidden = any(part.startswith(".") and part != ".." for part in path.parts)
            if not hidden and not _NO_LOG.fullmatch(path.name):
                empty = False
                yield LogFile(member, (raw, content))
    if empty:
        raise RacekitError(f"the archive {name} holds no logs. Name one that does.")


def _open(name: str) -> io.BufferedReader:
    if name == STANDARD_INPUT:
        return open(0, "rb", closefd=False)
    return Path(name).open("rb")


class LogFile:
    """A member of an archive is named as if the archive were a directory: `logs.zip/web.log`."""

    def __init__(self, name: str, streams: tuple[IO[bytes], IO[bytes]] | None = None) -> None:
        self.name = name
        self._streams = streams
        """The file on disk and this log's content, if they are open already."""
        self.lines = 0
        self.lines_cut = 0
        self.bytes_read = 0
        """How far the file on disk has been read."""
        self.head: list[str] = []
        self.fingerprint: tuple[int, ...] = ()
        self.unfinished_line = ""
        """The end of the last line, if no line break follows it."""
        self.problem = FileProblem.EMPTY
        """What is wrong with it, if no reader understands any of it."""
        self.unreadable_traces: FileProblem | None = None
        self.is_export = False
        """Whether it begins with a document of traces."""
        self.has_pieces = False
        """Whether some of it was read by the document, and not by the line."""

    def parts(self) -> Iterator[exports.Part]:
        """Like `blocks`, but no document of traces is cut short, however long its line."""
        with self._text() as (raw, stream):
            head = stream.read(min(_HEAD_CHARACTERS, _BLOCK_CHARACTERS))
            self.is_export = exports.is_export(head)
            if not self.is_export:
                yield from (exports.Part(*block) for block in self._read(raw, stream, head))
                return
            self._look_at_head(head)
            export = exports.Export(head, stream)
            for part in export.parts():
                self._advance(raw, part.text)
                self.has_pieces |= part.pieces
                yield part
            self.lines = export.lines

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Each block, after the number of lines before it."""
        if self._streams is None:
            yield from self._find_and_read()
            return
        with self._text() as (raw, stream):
            yield from self._read(raw, stream)

    @contextmanager
    def _text(self) -> Iterator[tuple[IO[bytes], TextIO]]:
        assert self._streams is not None
        raw, content = self._streams
        with (
            archives.explaining(self.name),
            io.TextIOWrapper(content, "utf-8-sig", "replace") as stream,
        ):
            yield raw, stream

    def _find_and_read(self) -> Iterator[tuple[int, str]]:
        on_disk = next(filter(os.path.isfile, map(str, Path(self.name).parents)), self.name)
        for log in logs_in(on_disk):
            if self.name in (on_disk, log.name):
                self._streams = log._streams
                yield from self.blocks()
                self._streams = None
                return

    def _read(self, raw: IO[bytes], stream: TextIO, head: str = "") -> Iterator[tuple[int, str]]:
        while block := head + stream.read(_BLOCK_CHARACTERS - len(head)):
            head = ""
            block += self._rest_of_line(stream)
            self.unfinished_line = block[-200:].rpartition("\n")[2]
            block = block.removesuffix("\n")
            if self.problem is FileProblem.EMPTY and not block.isspace() and block:
                self._look_at_head(block[:_HEAD_CHARACTERS])
                if block.startswith(_NOT_UTF_8) and "\0" in block[:4]:
                    return
            before, self.lines = self.lines, self.lines + block.count("\n") + 1
            self._advance(raw, block)
            yield before, block

    def _advance(self, raw: IO[bytes], text: str) -> None:
        self.bytes_read = raw.tell() if raw.seekable() else self.bytes_read + len(text)
        self.fingerprint += (hash(text),)

    def _look_at_head(self, text: str) -> None:
        self.head = text.split("\n")[:_HEAD_LINES]
        self.problem = FileProblem.BINARY if "\0" in text else FileProblem.UNRECOGNISED
        self.unreadable_traces = exports.unreadable_traces(text)

    def _rest_of_line(self, stream: TextIO) -> str:
        rest = skipped = stream.readline(LINE_LIMIT)
        while len(skipped) == LINE_LIMIT and not skipped.endswith("\n"):
            skipped = stream.readline(LINE_LIMIT)
        self.lines_cut += skipped is not rest
        return rest
