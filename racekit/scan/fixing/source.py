"""A file as its bytes, its text and its tree, with the positions that join them."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import tomllib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from racekit.scan.fixing.layout import margin_of, shifted
from racekit.scan.fixing.names import SCOPES, Scope, names_in
from racekit.scan.reading.parsing import parse

UNREADABLE = (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError)
_USUAL_WIDTHS = (79, 88, 100, 120)
_BLACKS_WIDTH = 88
# In fewer lines than this, having no long one says nothing about the limit.
_TELLING_LENGTH = 200


class Splice(NamedTuple):
    """Offsets into a source's text, and what replaces the part between them."""

    start: int
    end: int
    text: str

    def overlaps(self, other: Splice) -> bool:
        return self.start < other.end and other.start < self.end


class Source:
    def __init__(self, file: Path, text: str, encoding: str = "utf-8") -> None:
        self.file, self.whole, self.encoding = file, text, encoding
        # Unlike str.splitlines, this breaks only where Python does, and not at a form feed.
        ended = io.StringIO(text, newline="").readlines()
        self.lines = [line.rstrip("\r\n") for line in ended]
        self._starts = [0, *accumulate(map(len, ended))]
        self._newline = "".join(ended[:1])[len("".join(self.lines[:1])) :] or "\n"
        self.tree = parse(text)
        self.scope = Scope(self.tree)
        self.invented: dict[tuple[ast.AST, str], ast.Call] = {}
        """By function and new variable: the call whose edit made it up."""

    @classmethod
    def read(cls, file: Path) -> Source:
        """Raises one of `UNREADABLE`."""
        # Not with open(), which a running test may have mocked.
        with io.FileIO(file) as stream:
            data = stream.readall()
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return cls(file, data.decode(encoding), encoding)

    @property
    def data(self) -> bytes:
        return self.whole.encode(self.encoding)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def calls_by_end(self) -> dict[tuple[int | None, int | None], ast.Call]:
        """Bytecode and the tree agree on where a call ends, but not on where it starts."""
        calls = (node for node in self.parents if isinstance(node, ast.Call))
        return {(call.end_lineno, call.end_col_offset): call for call in calls}

    @cached_property
    def names(self) -> set[str]:
        return names_in(self.tree)

    @cached_property
    def width(self) -> int:
        """The formatter's limit, or else the one that the file's own code keeps to."""
        if configured := _configured_width(self.file.parent):
            return configured
        # Formatters leave long strings and comments as they are.
        plain = (line for line in self.lines if not any(mark in line for mark in "#'\""))
        calls = (line for line in plain if re.search(r"\w\(.*[),:]$", line))
        longest = max(map(len, calls), default=0)
        if len(self.lines) < _TELLING_LENGTH or any(len(line) > 79 for line in self.lines):
            longest = max(longest, _BLACKS_WIDTH)
        return next((width for width in _USUAL_WIDTHS if width >= longest), _USUAL_WIDTHS[-1])

    def quoted(self, word: str) -> str:
        quote = "'" if self.whole.count("'") > self.whole.count('"') else '"'
        return f"{quote}{word}{quote}" if word.isidentifier() else repr(word)

    def offset(self, line: int, column: int = 0) -> int:
        """The tree counts columns in bytes of UTF-8."""
        before = self.lines[line - 1].encode()[:column].decode(errors="ignore")
        return self._starts[line - 1] + len(before)

    def line_end(self, line: int) -> int:
        """Before its line break. Line 0 ends where the file starts."""
        return self._starts[line - 1] + len(self.lines[line - 1]) if line else 0

    def start(self, node: ast.expr | ast.stmt | ast.arg | ast.alias) -> int:
        return self.offset(node.lineno, node.col_offset)

    def end(self, node: ast.expr | ast.stmt | ast.arg | ast.alias) -> int:
        return self.offset(last_line(node), node.end_col_offset or 0)

    def margin(self, node: ast.expr | ast.stmt | ast.alias) -> str:
        return margin_of(self.lines[node.lineno - 1])

    def between(self, start: int, end: int, splices: Iterable[Splice] = ()) -> str:
        """With plain line breaks."""
        return self._spliced(start, end, splices).replace("\r\n", "\n").replace("\r", "\n")

    def text(self, node: ast.expr, splices: Iterable[Splice] = ()) -> str:
        """As it was written, indented as if its first line stood at the left edge."""
        written = self.between(self.start(node), self.end(node), splices)
        return shifted(written, remove=self.margin(node))

    @cached_property
    def compiles(self) -> bool:
        """False for a newer Python's syntax. Its tree then lacks the insides of f-strings."""
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
            compile(self.data, self.file, "exec", dont_inherit=True)
            return True
        return False

    def may_hide(self, name: str, node: ast.AST) -> bool:
        """Whether an f-string that the tree lacks may read the name, within this node."""
        lines = self.lines[getattr(node, "lineno", 1) - 1 : getattr(node, "end_lineno", None)]
        return bool(re.search(rf"\{{[^}}]*\b{name}", "\n".join(lines))) and not self.compiles

    def holds(self, node: ast.expr) -> bool:
        """Whether the text at the node's position is the node. Newer syntax may have moved it."""
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
            written = ast.parse(f"({self.between(self.start(node), self.end(node))})", mode="eval")
            return _shape(written.body) == _shape(node)
        return False

    def edited(self, splices: Iterable[Splice]) -> Source:
        """Raises `SyntaxError`. Splices at one offset keep their order."""
        return Source(self.file, self._spliced(0, len(self.whole), splices), self.encoding)

    def _spliced(self, start: int, end: int, splices: Iterable[Splice]) -> str:
        parts = []
        for splice in sorted(splices, key=lambda splice: splice[:2]):
            parts += [self.whole[start : splice.start], splice.text.replace("\n", self._newline)]
            start = splice.end
        return "".join(parts) + self.whole[start:end]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while parent := self.parents.get(node):
            yield (node := parent)

    def scope_of(self, node: ast.AST) -> Scope:
        scope, chain = self.scope, [node, *self.ancestors(node)]
        for outer, inner in zip(chain[:0:-1], chain[-2::-1], strict=True):
            if isinstance(outer, SCOPES) and inner not in getattr(outer, "decorator_list", ()):
                scope = scope.child(outer)
        return scope

    def block_of(self, node: ast.AST) -> list[ast.stmt]:
        """The statement and those beside it."""
        for _, block in ast.iter_fields(self.parents[node]):
            if isinstance(block, list) and node in block:
                return block
        return []

    def following(self, statement: ast.stmt) -> list[ast.stmt]:
        block = self.block_of(statement)
        return block[block.index(statement) + 1 :]

    def has_own_lines(self, statement: ast.stmt) -> bool:
        before = self.between(self.offset(statement.lineno), self.start(statement))
        after = self.between(self.end(statement), self.line_end(last_line(statement)))
        return not before.strip() and after.strip()[:1] in ("", "#")


def last_line(node: ast.expr | ast.stmt | ast.arg | ast.alias) -> int:
    return node.end_lineno or node.lineno


def _shape(node: ast.AST) -> object:
    if isinstance(node, ast.Constant | ast.JoinedStr):
        return None
    name = getattr(node, "id", None) or getattr(node, "attr", None)
    return type(node), name, [_shape(child) for child in ast.iter_child_nodes(node)]


def _toml(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return tomllib.loads(file.read_text("utf-8-sig"))
    return {}


@lru_cache(maxsize=1024)
def _configured_width(folder: Path) -> int | None:
    tools = _toml(folder / "pyproject.toml").get("tool", {})
    formatters = [tools.get("black"), tools.get("ruff"), _toml(folder / "ruff.toml")]
    if tables := [table for table in formatters if table]:
        widths = (table.get("line-length") or table.get("line_length") for table in tables)
        return next((width for width in widths if isinstance(width, int)), _BLACKS_WIDTH)
    return None if folder == folder.parent else _configured_width(folder.parent)
