"""JSON Lines, logfmt and CSV as flat records: in Python for samples, and in SQL for the rest."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from racekit.logs.engine import literal
from racekit.logs.stamps import ISO
from racekit.logs.tables import CsvTable, split

Record = dict[str, str]
PREFIX_TIME = "(time before the record)"

_BLANKS = ("", "-", "None", "null", "NULL", "nil")
_PAIR = r"""([\w@.\-/]+)=("(?:[^"\\]|\\.)*"|'[^']*'|\S*)"""
# Python would try again from each letter of a long token. DuckDB does not backtrack.
_AT_START_OF_KEY = r"(?<![\w@.\-/])"


class Syntax(Protocol):
    def record(self, line: str) -> Record:
        """The line's fields that have a value. Empty if it is no record."""

    def select(self, fields: Sequence[str]) -> str:
        """A SELECT over `block` that adds `whole`, and these fields as `f0`, `f1`...

        A filter on `whole` would be pushed down, and every line parsed twice.
        """


def _columns(fields: Sequence[str], value: Callable[[str], str]) -> str:
    prefix_time = f"nullif(regexp_extract(text, '^[^{{=]*?({ISO})', 1), '')"
    return ", ".join(
        f"{prefix_time if name == PREFIX_TIME else value(name)} AS f{number}"
        for number, name in enumerate(fields)
    )


def _unless_blank(value: str) -> str:
    return f"list_filter([{value}], lambda value: value NOT IN {_BLANKS})[1]"


def _whole_number(value: str) -> str:
    """A data frame writes 7.0 for 7 in a column that has blanks."""
    return rf"regexp_replace({value}, '^(\d{{1,9}})\.0$', '\1')"


def _filled(pairs: Iterable[tuple[str, str]]) -> Record:
    return {name: value for name, value in pairs if value not in _BLANKS}


def _prefix_time(prefix: str) -> Record:
    return {PREFIX_TIME: found[0]} if (found := re.search(ISO, prefix)) else {}


@dataclass
class Json:
    pointers: dict[str, str] = field(default_factory=dict)
    sometimes_blank: set[str] = field(default_factory=set)
    with_point: set[str] = field(default_factory=set)
    surrounded: bool = False

    def record(self, line: str) -> Record:
        start, end = max(line.find("{"), 0), line.rfind("}") + 1
        try:
            record = dict(self._flatten(json.loads(line[start:end], parse_float=str), "", ""))
        except (ValueError, RecursionError):
            return {}
        self.surrounded |= bool(start or line[end:].strip())
        return record | _prefix_time(line[:start])

    def _flatten(self, value: object, name: str, pointer: str) -> Iterator[tuple[str, str]]:
        if isinstance(value, list):
            value = {"0": value[0]} if value else None
        if isinstance(value, dict):
            for key, inner in value.items():
                step = key.replace("~", "~0").replace("/", "~1")
                yield from self._flatten(inner, f"{name}.{key}", f"{pointer}/{step}")
        elif value in _BLANKS:
            self.sometimes_blank.add(name[1:])
        elif value is not None and name.isprintable():
            self.pointers[name[1:]] = pointer
            if str(value).endswith(".0"):
                self.with_point.add(name[1:])
            yield name[1:], str(value)

    def select(self, fields: Sequence[str]) -> str:
        own = [name for name in fields if name != PREFIX_TIME]
        pointers = ", ".join(literal(self.pointers[name]) for name in own)
        body = r"regexp_extract(text, '\{.*\}')" if self.surrounded else "text"

        def value(name: str) -> str:
            column = f"found[{own.index(name) + 1}]"
            column = _whole_number(column) if name in self.with_point else column
            return _unless_blank(column) if name in self.sometimes_blank else column

        found = f"try(json_extract_string({body}, [{pointers}]))"
        return (
            f"SELECT *, found IS NOT NULL AS whole, {_columns(fields, value)} "
            f"FROM (SELECT *, {found} AS found FROM block)"
        )


class Logfmt:
    def record(self, line: str) -> Record:
        pairs = re.findall(_AT_START_OF_KEY + _PAIR, line, re.ASCII)
        record = _filled((key, value.strip("\"'")) for key, value in pairs)
        return record | _prefix_time(line.partition("=")[0]) if len(pairs) > 1 else {}

    def select(self, fields: Sequence[str]) -> str:
        def value(name: str) -> str:
            return _unless_blank(f"trim(found[list_position(keys, {literal(name)})], '\"''')")

        return (
            f"SELECT *, len(keys) > 1 AS whole, {_columns(fields, value)} "
            f"FROM (SELECT *, regexp_extract_all(text, {literal(_PAIR)}, 1) AS keys, "
            f"regexp_extract_all(text, {literal(_PAIR)}, 2) AS found FROM block)"
        )


@dataclass
class Csv:
    table: CsvTable

    def record(self, line: str) -> Record:
        row = split(line, self.table.delimiter)
        if row == self.table.header or len(row) < 2:
            return {}
        return _filled(zip(self.table.header, row, strict=False))

    def select(self, fields: Sequence[str]) -> str:
        def value(name: str) -> str:
            text = f"trim(csv_text(found[{self.table.header.index(name) + 1}]))"
            return _unless_blank(_whole_number(text))

        # A row that was cut short may end in half an id.
        return (
            f"SELECT *, len(found) >= {len(self.table.header)} AS whole, {_columns(fields, value)} "
            f"FROM (SELECT *, {self.table.cells} AS found FROM block)"
        )
