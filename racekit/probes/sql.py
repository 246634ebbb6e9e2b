"""Tells what a string of SQL does to a transaction, from its words alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum, auto
from itertools import pairwise, takewhile
from typing import NamedTuple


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
_MAY_END = frozenset({Verb.COMMIT, Verb.ROLLBACK, Verb.PREPARE, Verb.OTHER})


class Command(NamedTuple):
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
    functions: frozenset[str] = frozenset()
    """What a read calls, apart from built-in functions that are known to write nothing."""
    opaque: bool = False
    """Whether it is a write that may well have changed nothing, as CALL and DDL may."""
    implied: bool = False
    """Whether it is a COMMIT that MySQL makes by itself before a statement such as TRUNCATE."""


class Commands(tuple[Command, ...]):
    """The commands in one string, with the answers that each statement's path needs."""

    def __init__(self, _: Iterable[Command]) -> None:
        only = self[0] if len(self) == 1 else Command(Verb.OTHER)
        self.keeps_open = only.verb not in _MAY_END
        """Whether it is one command, which leaves an open transaction open if it succeeds."""
        self.only_writes = only.verb is Verb.WRITE
        self.only_reads = only.verb is Verb.READ and not (only.calls_function or only.functions)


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
# MySQL has backslashes in every string, strings in double quotes, and comments after a hash.
_MYSQL_TOKEN = re.compile(
    r"""
    (?:--\s|\#)[^\n]* | /\*.*?\*/ | '(?:[^'\\]++|\\.)*+' | "(?:[^"\\]++|\\.)*+" | (?P<tag>(?!))
    | (?P<quoted>`[^`]*`)
    | (?P<word>[^\W\d][\w$]*|[;().*])
    """,
    re.VERBOSE | re.DOTALL,
)
# This is matched against reversed text: a search for the bracket is many times as quick as a
# search for the name before it.
_NAME_BEFORE_BRACKET = re.compile(r"""\(\s*["`]?([\w$]+)""")
_WRITE_NOTHING = frozenset(
    """
    select from where and or not in on as by any all some exists join using having when then else
    over filter within group partition values union intersect except distinct between like ilike
    lateral row array case cast materialized limit offset is with recursive copy for
    count sum min max avg coalesce nullif greatest least lower upper length trim concat substring
    abs round floor ceil extract date date_trunc now ifnull if array_agg string_agg json_agg
    jsonb_agg unnest row_number rank numeric decimal varchar char version set_config
    current_setting current_schema last_insert_id
    """.split()  # noqa: SIM905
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
_MYSQL_COMMITS_BEFORE = {
    *("create", "alter", "drop", "rename", "truncate", "grant", "revoke", "install", "uninstall"),
    *("lock", "optimize", "repair", "check", "flush", "reset", "cache"),
}
_MOST_CACHED = 2_048
_SAVEPOINT = re.compile(r'(|RELEASE |ROLLBACK TO )SAVEPOINT "(\w+)"')
_SAVEPOINT_VERBS = {"": Verb.SAVEPOINT, "RELEASE ": Verb.RELEASE, "ROLLBACK TO ": Verb.ROLLBACK_TO}
_LONGEST_CACHED = 2_000


def words(sql: str, *, mysql: bool = False) -> list[str]:
    """Keywords, names and punctuation, without comments or literals. Quoted names keep a `"`."""
    return [
        word.lower() if word else '"' + quoted[1:-1].replace('""', '"')
        for _, quoted, word in (_MYSQL_TOKEN if mysql else _TOKEN).findall(sql)
        if word or quoted
    ]


class Parsed(dict[str, Commands]):
    """`parsed[sql]` gives its commands. An ORM sends the same few strings again and again."""

    def __init__(self, *, mysql: bool) -> None:
        self._mysql = mysql

    def __missing__(self, sql: str) -> Commands:
        # A savepoint's name never repeats, so it would only push others out.
        if match := _SAVEPOINT.fullmatch(sql):
            return Commands([Command(_SAVEPOINT_VERBS[match[1]], match[2])])
        found = Commands(_parse(sql, self._mysql))
        if len(sql) <= _LONGEST_CACHED:
            if len(self) >= _MOST_CACHED:
                self.clear()
            self[sql] = found
        return found


STANDARD_SQL, MYSQL_SQL = Parsed(mysql=False), Parsed(mysql=True)


def commands(sql: str, mysql: bool = False) -> Commands:
    return (MYSQL_SQL if mysql else STANDARD_SQL)[sql]


def _parse(sql: str, mysql: bool) -> tuple[Command, ...]:
    if ";" not in sql and _PLAIN_SELECT.match(sql):
        return (_select(sql),)
    tokens = words(sql, mysql=mysql)
    if tokens[:3] == ["begin", "not", "atomic"]:
        # MariaDB's anonymous block, like a procedure, may do anything.
        return (Command(Verb.WRITE, opaque=True),)
    found: list[Command] = []
    for statement in _split(tokens):
        found += _mysql_commands(statement) if mysql else [_command(statement)]
        if found[-1].verb in (Verb.COMMIT, Verb.ROLLBACK) and statement[-2:] == ["and", "chain"]:
            found.append(Command(Verb.BEGIN))
    return tuple(found)


def _mysql_commands(tokens: list[str]) -> list[Command]:
    """One statement, after the COMMIT that MySQL makes first if it is DDL, a BEGIN or the like."""
    first, second = tokens[0], "".join(tokens[1:2])
    if first == "xa":
        verbs = {"start": Verb.BEGIN, "begin": Verb.BEGIN, "commit": Verb.COMMIT}
        return [Command((verbs | {"rollback": Verb.ROLLBACK}).get(second, Verb.OTHER))]
    if first == "load":
        return [Command(Verb.WRITE, counts_rows=True)]
    if first in ("do", "set") and second != "password":
        return [Command(Verb.OTHER, functions=_functions(" ".join(tokens)))]
    is_temporary = first in ("create", "drop") and "temporary" in tokens[1:4]
    commits = (
        (first in _MYSQL_COMMITS_BEFORE and not is_temporary and second != "prepare")
        or (first == "analyze" and "table" in tokens[1:3])
        or first in ("begin", "start", "set")
    )
    command = Command(Verb.OTHER) if is_temporary else _command(tokens)
    return [Command(Verb.COMMIT, implied=True), command] if commits else [command]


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
    command = _FUNCTION_CALL if _SELECTS_FUNCTION.match(sql) else _READ
    functions = _functions(sql)
    return command._replace(functions=functions) if functions else command


def _functions(sql: str) -> frozenset[str]:
    if "(" not in sql:
        return frozenset()
    reversed_names = set(_NAME_BEFORE_BRACKET.findall(sql[::-1]))
    return frozenset(name[::-1].lower() for name in reversed_names) - _WRITE_NOTHING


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
        return Command(Verb.WRITE, tables=tables, opaque=True)
    if first in _OPAQUE_WRITES and not {"temp", "temporary"} & set(tokens[1:3]):
        return Command(Verb.WRITE, opaque=True)
    if first == "select":
        return _select(" ".join(tokens))
    if first in _READS:
        return Command(Verb.READ, functions=_functions(" ".join(tokens)))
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
