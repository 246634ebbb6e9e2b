"""Reads the few shapes of SQL whose rows show in their text. Anything else is left unread."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<value>%(?:\(\w+\))?s | '(?:[^'%\\]|'')*' | \d+(?![\w.]))
        | "(?P<quoted>[^\W\d]\w*)" | (?P<word>[a-z_]\w*)
        | (?P<sign>::|<>|!=|<=|>=|\|\||-(?!-)|/(?!\*)|[(),.=<>+*])
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_CALLS_THAT_READ_NO_TABLE = {"now", "count", "sum", "min", "max", "coalesce", "lower", "upper"}
_NO_CALLS = {"values", "where", "and", "select", "conflict", "returning"}
_REACH_FURTHER = {"select", "table", "with", "join", "union", "intersect", "except", "into"}

# The patterns below match tokens with one space between them. `#3` is the fourth value, and a
# quoted name keeps its opening quote, so that it cannot pass for a keyword.
_NAME = r'"?\w+'
_TABLE = rf"(?P<table>(?:{_NAME} \. )?{_NAME})"
_COLUMN = rf'(?:{_NAME} \. )*"?(?P<column>\w+)'
_VALUE = r"#(?P<value>\d+)(?: :: (?P<cast>\w+))?"
_WHERE = r"(?: where (?P<where>.+?))?"
_RETURNING = r"(?: returning .+)?"
_SHAPES = {
    "select": re.compile(
        rf"select (?:.+ )?from {_TABLE}{_WHERE}(?: order by [^()]+?)?(?: limit #\d+)?"
        r"(?P<lock> for (?:update|no key update|share|key share)(?: nowait| skip locked)?)?"
    ),
    "update": re.compile(rf"update {_TABLE} set (?P<set>.+?){_WHERE}{_RETURNING}"),
    "delete": re.compile(rf"delete from {_TABLE}{_WHERE}{_RETURNING}"),
    "insert": re.compile(
        rf"insert into {_TABLE}(?: \( (?P<columns>[^()]+) \))? values \( (?P<row>.+?) \)"
        rf"(?: on conflict(?: \( [^()]+ \))? do nothing)?{_RETURNING}"
    ),
}
_COMPARISON = re.compile(rf"{_COLUMN} (?P<operator>=|<>|!=|<=|>=|<|>) {_VALUE}")
_FLAG = re.compile(rf"(?:not )?{_COLUMN}(?: (?:is|is not|=) (?:null|true|false))?")


class Value(NamedTuple):
    source: Literal["position", "name", "literal"]
    text: str
    cast: str | None = None


class SimpleStatement(NamedTuple):
    verb: str
    table: str
    """As SQL, with its schema if it was given."""
    locks: bool
    equal: dict[str, Value]
    """The values that WHERE demands of columns."""
    assigned: tuple[str, ...]
    """The columns of SET or of INSERT. Empty for an INSERT that lists none."""
    row: tuple[Value | None, ...]
    """What an INSERT gives them. None is for an expression."""


@lru_cache(maxsize=2_048)
def parse(sql: str) -> SimpleStatement | None:
    """None unless the statement is on one table, with no subquery and no unknown function."""
    tokens, values = _tokens(sql.strip().removesuffix(";"))
    if not tokens or tokens[0] not in _SHAPES:
        return None
    verb = tokens[0]
    shape = _SHAPES[verb].fullmatch(" ".join(tokens))
    if shape is None or _reaches_further(tokens):
        return None
    parts = shape.groupdict()
    equal = _equalities(parts.get("where") or "", values)
    if equal is None:
        return None
    assigned = [item.split()[0] for item in _items(parts.get("set") or parts.get("columns") or "")]
    row = _items(parts.get("row") or "")
    # A bracket is `SET (a, b) = ...`, or the end of the first of several rows.
    if "(" in assigned or any(item.count("(") != item.count(")") for item in row):
        return None
    if any(re.match(r"[^(]*\)", item) for item in row):
        return None
    return SimpleStatement(
        verb,
        ".".join(name + '"' * name.startswith('"') for name in parts["table"].split(" . ")),
        verb != "select" or bool(parts["lock"]),
        equal,
        tuple(name.removeprefix('"') for name in assigned),
        tuple(_value(re.fullmatch(_VALUE, item), values) for item in row),
    )


def _tokens(sql: str) -> tuple[list[str], list[Value]]:
    tokens: list[str] = []
    values: list[Value] = []
    end = positions = 0
    while end < len(sql):
        if not (token := _TOKEN.match(sql, end)):
            return [], []
        end, text = token.end(), token["value"]
        if text is None:
            tokens.append(f'"{token["quoted"]}' if token["quoted"] else token[0].strip().lower())
            continue
        tokens.append(f"#{len(values)}")
        if text == "%s":
            values.append(Value("position", str(positions)))
            positions += 1
        elif text.startswith("%"):
            values.append(Value("name", text[2:-2]))
        else:
            # The number 007 is stored in a text column as '7'.
            literal = str(int(text)) if text.isdigit() else text[1:-1].replace("''", "'")
            values.append(Value("literal", literal))
    return tokens, values


def _reaches_further(tokens: list[str]) -> bool:
    verb = tokens[0]
    # In an INSERT, the table's name comes before a bracket too.
    rest = tokens[tokens.index("values") :] if verb == "insert" else tokens[1:]
    for before, token, following in zip(["", *rest], rest, rest[1:], strict=False):
        is_call = following == "(" and re.match(_NAME, token) and token not in _NO_CALLS
        if is_call and (before == "." or token not in _CALLS_THAT_READ_NO_TABLE):
            return True
    froms = rest.count("from")
    return froms != (verb in ("select", "delete")) or not _REACH_FURTHER.isdisjoint(rest)


def _equalities(where: str, values: list[Value]) -> dict[str, Value] | None:
    """None unless the condition is plain tests joined by AND, in which brackets mean nothing."""
    equal: dict[str, Value] = {}
    for test in where.split(" and ") if where else ():
        test = test.lstrip("( ").rstrip(") ")
        if comparison := _COMPARISON.fullmatch(test):
            if comparison["operator"] == "=" and (value := _value(comparison, values)):
                equal[comparison["column"]] = value
        elif not _FLAG.fullmatch(test):
            return None
    return equal


def _value(match: re.Match[str] | None, values: list[Value]) -> Value | None:
    return values[int(match["value"])]._replace(cast=match["cast"]) if match else None


def _items(text: str) -> list[str]:
    """Split a list at the commas that are outside brackets."""
    items: list[list[str]] = [[]]
    depth = 0
    for token in text.split():
        depth += (token == "(") - (token == ")")
        if token == "," and depth == 0:
            items.append([])
        else:
            items[-1].append(token)
    return [" ".join(item) for item in items if item]
