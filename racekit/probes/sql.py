"""Tells what a string of SQL does to a transaction, from its words alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache
from itertools import pairwise, takewhile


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
    """Whether it is mainly a call to a function or a prepared statement, which may write."""
    two_phase: bool = False
    """Whether it is the COMMIT or ROLLBACK of a prepared transaction."""


_TOKEN = re.compile(
    r"""
    --[^\n]* | /\*(?:(?>/\*.*?\*/)|.)*?\*/
    | (?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '[^']*'
    | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$
    | (?P<quoted>"(?:[^"]|"")*"|`[^`]*`)
    | (?P<word>[^\W\d][\w$]*|[;().*])
    """,
    re.VERBOSE | re.DOTALL,
)
_PLAIN_SELECT = re.compile(r"\s*select\b", re.IGNORECASE)
_READ = Command(Verb.READ)
_FUNCTION_CALL = Command(Verb.READ, calls_function=True)
_SELECTS_FUNCTION = re.compile(
    r"""\s*select\s+(\*\s+from\s+)?
    (?!(count|sum|min|max|avg|coalesce|exists|now|distinct|all|not|case|cast|array)\b)
    [\w"]+(\s*\.\s*[\w"]+)*\s*\(""",
    re.IGNORECASE | re.VERBOSE,
)
_HAVE_BODIES = {"trigger", "function", "procedure"}
_READS = {"select", "with", "values", "table", "declare", "fetch", "copy", "("}
_ROW_WRITES = {"insert", "update", "delete", "merge", "replace"}
_OPAQUE_WRITES = {"call", "do", "create", "alter", "drop", "refresh"}
_BEFORE_TARGET = {"into", "from", "only", "table", "or", "ignore", "replace", "abort", "fail"}
_AFTER_TRUNCATED = {"restart", "continue", "cascade", "restrict"}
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
        return (_select(sql),)
    # Savepoints have names that never repeat, so the cache is no help.
    if match := _SAVEPOINT.fullmatch(sql):
        return (Command(_SAVEPOINT_VERBS[match[1]], match[2]),)
    found = []
    for statement in _split(words(sql)):
        found.append(command := _command(statement))
        if command.verb in (Verb.COMMIT, Verb.ROLLBACK) and statement[-2:] == ["and", "chain"]:
            found.append(Command(Verb.BEGIN))
    return tuple(found)


_parse_cached = lru_cache(maxsize=2048)(_parse)


def _split(tokens: list[str]) -> Iterator[list[str]]:
    statement: list[str] = []
    for token in tokens:
        if token != ";" or _is_in_body(statement):
            statement.append(token)
        elif statement:
            yield statement
            statement = []
    if statement:
        yield statement


def _is_in_body(tokens: list[str]) -> bool:
    """The body of a trigger or an SQL function has semicolons and an END of its own."""
    if tokens[:1] != ["create"] or _HAVE_BODIES.isdisjoint(tokens[1:6]) or "begin" not in tokens:
        return False
    # After anything else, END closes a CASE.
    return tokens[-1] != "end" or tokens[-2] not in (";", "begin", "atomic")


def _select(sql: str) -> Command:
    return _FUNCTION_CALL if _SELECTS_FUNCTION.match(sql) else _READ


def _command(tokens: list[str]) -> Command:
    first, last = tokens[0], tokens[-1].removeprefix('"')
    if first in ("begin", "start"):
        return Command(Verb.BEGIN)
    if first in ("commit", "end"):
        return Command(Verb.COMMIT, two_phase="prepared" in tokens)
    if first in ("rollback", "abort"):
        if "to" in tokens:
            return Command(Verb.ROLLBACK_TO, last)
        return Command(Verb.ROLLBACK, two_phase="prepared" in tokens)
    if first == "savepoint":
        return Command(Verb.SAVEPOINT, last)
    if first == "release":
        return Command(Verb.RELEASE, last)
    if tokens[:2] == ["prepare", "transaction"]:
        return Command(Verb.PREPARE)
    return _data_command(tokens)


def _data_command(tokens: list[str]) -> Command:
    first = tokens[0]
    if first in _ROW_WRITES:
        return Command(Verb.WRITE, tables=_target(tokens, 1), counts_rows=True)
    if first == "truncate":
        return Command(Verb.WRITE, tables=_truncated(tokens))
    if first == "copy" and "from" in tokens and tokens[1] != "(":
        return Command(Verb.WRITE, tables=_target(tokens, 1))
    if first in ("with", "copy") and (tables := _targets_within(tokens)):
        return Command(Verb.WRITE, tables=tables)
    if first in _OPAQUE_WRITES and not {"temp", "temporary"} & set(tokens[1:3]):
        return Command(Verb.WRITE)
    if first == "select":
        return _select(" ".join(tokens))
    if first in _READS:
        return _READ
    explains_a_write = first == "explain" and not _ROW_WRITES.isdisjoint(tokens)
    return Command(Verb.OTHER, calls_function=first == "execute" or explains_a_write)


def _truncated(tokens: list[str]) -> tuple[str, ...]:
    names = takewhile(lambda token: token not in _AFTER_TRUNCATED, tokens[1:])
    return tuple(
        name.removeprefix('"')
        for name, following in pairwise([*names, ""])
        if name not in ("table", "only", ".", "*") and following != "."
    )


def _targets_within(tokens: list[str]) -> tuple[str, ...]:
    """The tables written in a WITH or COPY query, where a write always follows a bracket."""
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
