"""Files that hold exported traces, whose JSON documents may be larger than a line or a block."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TextIO

from racekit.logs.analysis import FileProblem

# DuckDB holds all of a part's documents in memory at once, at several times their size.
_PART_CHARACTERS = 16_000_000
_PIECE_CHARACTERS = 4_000_000
_HEAD_CHARACTERS = 100_000

_OPENING = re.compile(
    r'\s*(\[\s*\{|\{\s*"(resource_?[sS]pans|batches|trace|result|data|traceID|spans|processes'
    r'|metrics|errors|total)")'
)
_SPANS = re.compile(r'"(resource_?[sS]pans|startTimeUnixNano|spanID)"|"span_id": ?"0x')
_CONTAINERS = re.compile(r'"(\w+Spans|batches|trace|result|data|spans)"')
_SPACE = re.compile(r"\s*")
_NEXT_DOCUMENT = re.compile(r"\n(?=[{\[])")
# Only the extent of a value is wanted, so its objects are not kept.
_DECODER = json.JSONDecoder(object_pairs_hook=bool)

_UNREADABLE = {
    FileProblem.PROTOBUF: re.compile(r"\n(\x0cservice\.name|\x16telemetry\.sdk\.language)\x12"),
    FileProblem.PRINTED_SPANS: re.compile(
        r" traceId: '[0-9a-f]{32}',\s+parent(Id|SpanContext):"
        r"|Trace ID {2,}: [0-9a-f]{32}|SDK::Trace::SpanData"
        r'|Activity\.TraceId: +[0-9a-f]{32}|"SpanContext": ?\{\s*"TraceID"'
    ),
    FileProblem.ZIPKIN: re.compile(r'"localEndpoint": ?\{\s*"(serviceName|ipv[46])"'),
    FileProblem.TRACE_SEARCH: re.compile(r'"traceID": ?"\w+",\s*"rootServiceName"'),
}


class Part(NamedTuple):
    """Some of a file: whole lines, or else pieces of its documents."""

    before: int
    """The number of lines before it."""
    text: str
    pieces: bool = False
    """Each row is then a line number, a space, and valid JSON with \\x02 for its line breaks."""


def is_export(head: str) -> bool:
    return bool(_OPENING.match(head) and _SPANS.search(head, 0, _HEAD_CHARACTERS))


def unreadable_traces(head: str) -> FileProblem | None:
    return next((problem for problem, sign in _UNREADABLE.items() if sign.search(head)), None)


class _BrokenError(Exception):
    pass


class Export:
    """Passes JSON Lines on as they are, and cuts other documents into smaller ones."""

    def __init__(self, head: str, stream: TextIO) -> None:
        self._stream, self._text, self._at = stream, head, 0
        self._breaks = 0
        self._mid_line = self._exhausted = False

    @property
    def lines(self) -> int:
        """How many have been read."""
        return self._breaks + self._mid_line

    def parts(self) -> Iterator[Part]:
        rows: list[str] = []
        size = 0
        while self._peek():
            if self._at_whole_line():
                yield self._whole_lines()
                continue
            for row in self._document():
                rows.append(row)
                size += len(row)
                if size > 2 * _PIECE_CHARACTERS:
                    yield Part(0, "\n".join(rows), pieces=True)
                    rows, size = [], 0
        if rows:
            yield Part(0, "\n".join(rows), pieces=True)

    def _at_whole_line(self) -> bool:
        """Whether a line of a log begins here, or a document that has its line to itself."""
        end = self._text.find("\n", self._at, self._at + _PIECE_CHARACTERS)
        line = self._text[self._at : max(end, 0)].rstrip()
        if not line or re.match(r"\[\s*($|\{)", line):
            return False
        with suppress(ValueError, RecursionError):
            return line[0] != "{" or _DECODER.raw_decode(line)[1] == len(line)
        return False

    def _whole_lines(self) -> Part:
        end = self._text.rfind("\n", self._at, self._at + _PART_CHARACTERS)
        before = self._breaks
        return Part(before, self._take(end))

    def _document(self) -> Iterator[str]:
        try:
            yield from self._pieces("", "")
        except _BrokenError:
            # The reader reports what it cannot parse.
            yield f'{max(self.lines, 1)} {{"resourceSpans"'
            self._skip_to_next_document()

    def _skip_to_next_document(self) -> None:
        while (first := self._peek()) and (self._mid_line or first not in "{["):
            found = _NEXT_DOCUMENT.search(self._text, self._at)
            self._take(found.end() if found else len(self._text))

    def _pieces(self, opening: str, closing: str) -> Iterator[str]:
        """The next value, or each part of it, inside all that encloses it."""
        first, line = self._peek(), self._breaks + 1
        if first == "[" and not opening:
            for _ in self._members("]"):
                yield from self._pieces("", "")
        elif value := self._value():
            yield f"{line} {opening}{value}{closing}".replace("\n", "\x02")
        elif first == "[":
            for _ in self._members("]"):
                yield from self._pieces(f"{opening}[", f"]{closing}")
        elif first == "{":
            opening += "{"
            for _ in self._members("}"):
                key = self._required_value()
                self._expect(":")
                if _CONTAINERS.fullmatch(key) and len(closing) < 20:
                    yield from self._pieces(f"{opening}{key}:", f"}}{closing}")
                else:
                    opening += f"{key}:{self._required_value()},".replace("\n", "")
        else:
            raise _BrokenError

    def _members(self, closer: str) -> Iterator[None]:
        self._take(self._at + 1)
        while self._peek() != closer:
            if self._peek() == "[":
                raise _BrokenError
            yield
            if self._peek() != closer:
                self._expect(",")
        self._take(self._at + 1)

    def _value(self) -> str | None:
        """None if it is damaged, or too large to be taken at once."""
        self._peek()
        try:
            _, end = _DECODER.raw_decode(self._text, self._at)
        except (ValueError, RecursionError):
            return None
        is_large = end - self._at > _PIECE_CHARACTERS and self._text[self._at] in "[{"
        return None if is_large else self._take(end)

    def _required_value(self) -> str:
        if (value := self._value()) is None:
            raise _BrokenError
        return value

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise _BrokenError
        self._take(self._at + 1)

    def _peek(self) -> str:
        """The next character that is no space, with a piece's worth of text read after it."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._take(space.end())
            if self._exhausted or len(self._text) - self._at >= _PIECE_CHARACTERS:
                return self._text[self._at : self._at + 1]
            more = self._stream.read(_PART_CHARACTERS)
            self._text, self._at, self._exhausted = self._text[self._at :] + more, 0, not more

    def _take(self, end: int) -> str:
        taken, self._at = self._text[self._at : end], end
        if taken:
            self._breaks += taken.count("\n")
            self._mid_line = not taken.endswith("\n")
        return taken
