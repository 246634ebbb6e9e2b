"""Puts a new import beside its kind, in the order that isort would."""

from __future__ import annotations

import ast
import sys
from enum import IntEnum, auto
from itertools import takewhile

from racekit.scan.fixing.layout import Bracketed, Item, Style, laid_out
from racekit.scan.fixing.names import SCOPES
from racekit.scan.fixing.source import Source, Splice, last_line

Import = ast.Import | ast.ImportFrom


class _Section(IntEnum):
    FUTURE = auto()
    STANDARD = auto()
    INSTALLED = auto()
    OWN = auto()


def add_import(source: Source, statement: str) -> Splice:
    new = ast.parse(statement).body[0]
    assert isinstance(new, Import)
    present = _top_imports(source)
    for old in present:
        if merged := _merged(source, old, new):
            return merged
    section = _section(source, new)
    kind = [old for old in present if _section(source, old) is section]
    package = _module(new).partition(".")[0]
    # Some projects give Django a section of its own.
    kind = [old for old in kind if _module(old).partition(".")[0] == package] or kind
    if earlier := list(takewhile(lambda old: _order(old) <= _order(new), kind)):
        return _below(source, last_line(earlier[-1]), statement)
    if kind:
        return _above(source, kind[0].lineno, statement)
    if earlier := [old for old in present if _section(source, old) < section]:
        return _below(source, last_line(earlier[-1]), f"\n{statement}")
    if present:
        return _above(source, present[0].lineno, f"{statement}\n")
    return _first_import(source, statement)


def add_below_imports(source: Source, statement: str) -> Splice:
    return _below(source, last_line(_top_imports(source)[-1]), f"\n{statement}")


def _top_imports(source: Source) -> list[Import]:
    """Those that run before any function of the file can."""
    top = takewhile(lambda node: not _holds_code(node), source.tree.body)
    return [node for node in top if isinstance(node, Import) and source.has_own_lines(node)]


def _holds_code(statement: ast.stmt) -> bool:
    blocks = (*SCOPES, ast.With, ast.For, ast.While)
    return any(isinstance(node, blocks) for node in ast.walk(statement))


def _first_import(source: Source, statement: str) -> Splice:
    first = source.tree.body[0]
    if ast.get_docstring(source.tree) is not None or isinstance(first, Import):
        return _below(source, last_line(first), f"\n{statement}")
    # A shebang, a coding line and a licence stay at the top.
    header = list(takewhile(lambda line: line.startswith("#"), source.lines))
    gap = "\n" * (2 if isinstance(first, SCOPES) else 1)
    if not header:
        return _above(source, 1, statement + gap)
    return _below(source, len(header), f"\n{statement}" + gap * bool(source.lines[len(header)]))


def _merged(source: Source, old: Import, new: Import) -> Splice | None:
    if not (isinstance(old, ast.ImportFrom) and isinstance(new, ast.ImportFrom)):
        return None
    # isort gives a renamed import a line of its own.
    plain = not any(alias.asname or alias.name == "*" for alias in (*old.names, *new.names))
    if not plain or _module(old) != _module(new):
        return None
    name, names = new.names[0].name, [alias.name for alias in old.names]
    place = next(
        (at for at, each in enumerate(names) if each.islower() and each > name), len(names)
    )
    names.insert(place, name)
    head = f"from {_module(old)} import "
    written = source.between(source.start(old), source.end(old))
    if "#" in written:
        return None
    text = head + ", ".join(names)
    if "\n" in written or len(text) > source.width:
        step = source.margin(old.names[-1]) or "    "
        listed = Bracketed(head, [Item(each) for each in names], trailing_comma=True)
        text = laid_out(listed, Style(source.width, step), "", "")
    return Splice(source.start(old), source.end(old), text)


def _module(statement: Import) -> str:
    if isinstance(statement, ast.Import):
        return statement.names[0].name
    return "." * statement.level + (statement.module or "")


def _order(statement: Import) -> tuple[bool, str]:
    return isinstance(statement, ast.ImportFrom), _module(statement).lower()


def _section(source: Source, statement: Import) -> _Section:
    package = _module(statement).partition(".")[0]
    if package == "__future__":
        return _Section.FUTURE
    if package in sys.stdlib_module_names:
        return _Section.STANDARD
    if package in ("django", "racekit"):
        return _Section.INSTALLED
    is_own = not package or any((folder / package).is_dir() for folder in source.file.parents)
    return _Section.OWN if is_own else _Section.INSTALLED


def _above(source: Source, line: int, text: str) -> Splice:
    return Splice(source.offset(line), source.offset(line), f"{text}\n")


def _below(source: Source, line: int, text: str) -> Splice:
    return Splice(source.line_end(line), source.line_end(line), f"\n{text}")
