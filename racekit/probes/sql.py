"""Tells what a string of SQL does to a transaction, from its words alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache


class Verb(IntEnum):
    BEGIN = auto()
    COMMIT = auto()
    ROLLBACK = auto()
    SAVEPOINT = auto()
    RELEASE = auto()
    ROLLBACK_TO = auto()
    PREPARE = auto()
    READ = auto()
    WRITE = auto()
    OTHER = auto()


DATA_VERBS = frozenset({Verb.READ, Verb.WRITE, Verb.OTHER})


@dataclass(frozen=True, slots=True)
class Command:
    verb: Verb
    savepoint: str = ""
    tables: tuple[str, ...] = ()
    """What a write names as its target. Empty where the text does not tell, as for CALL."""
    counts_rows: bool = False
    """Whether a row count of zero shows that the write changed nothing."""
    calls_function: bool = False
    """Whether a read is mainly a call to a function, which may write."""


_TOKEN = re.compile(
    r"""
    --[^\n]* | /\*.*?\*/
    | (?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*'
    | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$
    | (?P<quoted>"(?:[^"]|"")*"|`[^`]*`)
    | (?P<word>[^\W\d][\w$]*|[;().*])
    """,
    re.VERBOSE | re.DOTALL,
)
_PLAIN_SELECT = re.compile(r"\s*select\b", re.IGNORECASE)
_READ = (Command(Verb.READ),)
_FUNCTION_CALL = (Command(Verb.READ, calls_function=True),)
_SELECTS_FUNCTION = re.compile(
    r"\s*select\s+(\*\s+from\s+)?(?!(count|sum|min|max|avg|coalesce|exists|now)\b)[\w.\"]+\(",
    re.IGNORECASE,
)
_READS = {"select", "with", "values", "table", "declare", "fetch", "("}
_ROW_WRITES = {"insert", "update", "delete", "merge", "replace"}
_OPAQUE_WRITES = {"call", "do", "create", "alter", "drop", "refresh"}
_BEFORE_TARGET = {"into", "from", "only", "table", "or", "ignore", "replace", "abort", "fail"}
_SAVEPOINT = re.compile(r'(|RELEASE |ROLLBACK TO )SAVEPOINT "(\w+)"')
_SAVEPOINT_VERBS = {"": Verb.SAVEPOINT, "RELEASE ": Verb.RELEASE, "ROLLBACK TO ": Verb.ROLLBACK_TO}
_LONGEST_CACHED = 2_000


def words(sql: str) -> list[str]:
    """Keywords, names and punctuation, without comments or literals. Quoted names keep a `"`."""
    return [
        word.lower() if word else '"' + quoted[1:-1].replace('""', '"')
        for _, quoted, word in _TOKEN.findall(sql)
        if word or quoted
    ]


def commands(sql: str) -> tuple[Command, ...]:
    return _parse(sql) if len(sql) > _LONGEST_CACHED else _parse_cached(sql)


def _parse(sql: str) -> tuple[Command, ...]:
    if ";" not in sql and _PLAIN_SELECT.match(sql):
        return _FUNCTION_CALL if _SELECTS_FUNCTION.match(sql) else _READ
    # Savepoints have names that never repeat, so the cache is no help.
    if match := _SAVEPOINT.fullmatch(sql):
        return (Command(_SAVEPOINT_VERBS[match[1]], match[2]),)
    return tuple(_command(statement) for statement in _split(words(sql)))


_parse_cached = lru_cache(maxsize=2048)(_parse)


def _split(tokens: list[str]) -> Iterator[list[str]]:
    statement: list[str] = []
    for token in tokens:
        # The body of a trigger or an SQL function has semicolons and an END of its own.
        in_body = token == ";" and statement[:1] == ["create"] and "begin" in statement
        if token != ";" or (in_body and statement[-1] != "end"):
            statement.append(token)
        elif statement:
            yield statement
            statement = []
    if statement:
        yield statement


def _command(tokens: list[str]) -> Command:
    first, last = tokens[0], tokens[-1].removeprefix('"')
    if first in ("begin", "start"):
        return Command(Verb.BEGIN)
    if first in ("commit", "end"):
        return Command(Verb.COMMIT)
    if first in ("rollback", "abort"):
        return Command(Verb.ROLLBACK_TO, last) if "to" in tokens else Command(Verb.ROLLBACK)
    if first == "savepoint":
        return Command(Verb.SAVEPOINT, last)
    if first == "release":
        return Command(Verb.RELEASE, last)
    if tokens[:2] == ["prepare", "transaction"]:
        return Command(Verb.PREPARE)
    if first in _ROW_WRITES:
        return Command(Verb.WRITE, tables=_target(tokens, 1), counts_rows=True)
    if first == "truncate":
        return Command(Verb.WRITE, tables=_target(tokens, 1))
    if first == "copy":
        copies_in = "from" in tokens and tokens[1:2] != ["("]
        return Command(Verb.WRITE, tables=_target(tokens, 1)) if copies_in else _READ[0]
    if first == "with" and (tables := _targets_within(tokens)):
        return Command(Verb.WRITE, tables=tables)
    if first in _OPAQUE_WRITES and not {"temp", "temporary"} & set(tokens[1:3]):
        return Command(Verb.WRITE)
    if first == "select" and "(" in tokens[2:5]:
        return _FUNCTION_CALL[0]
    return _READ[0] if first in _READS else Command(Verb.OTHER)


def _targets_within(tokens: list[str]) -> tuple[str, ...]:
    """The tables written in a WITH query, where a write always follows a bracket."""
    return tuple(
        table
        for index, token in enumerate(tokens[1:-1], 1)
        if token in _ROW_WRITES and tokens[index - 1] in "()" and tokens[index + 1] not in "()"
        for table in _target(tokens, index + 1)
    )


def _target(tokens: list[str], index: int) -> tuple[str, ...]:
    while index < len(tokens) and tokens[index] in _BEFORE_TARGET:
        index += 1
    while tokens[index + 1 : index + 2] == ["."]:
        index += 2
    return tuple(name.removeprefix('"') for name in tokens[index : index + 1])
