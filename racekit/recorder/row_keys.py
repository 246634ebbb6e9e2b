"""Finds the row that a job is about, by matching its arguments to the keys in statements.

Only a table's own key is ever taken, so that no other argument or value reaches the log.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from racekit.probes.publications import Publication
from racekit.rule import rows

_SLOT = r"%s|%\(\w+\)s|\?|\$\d+|(?<![:\w]):\w+"
_LITERAL = r"'[\w-]+'|\d+\b"
_VALUE = rf"(?:{_SLOT}|{_LITERAL})(?:::\w+)?"
_CONDITION = re.compile(
    rf"""(?:[`"]?(?P<table>\w+)[`"]?\.)?[`"]?(?P<column>\w+)[`"]?\s*
    (?:=\s*(?P<one>{_VALUE})|\bin\s*\((?P<many>\s*{_VALUE}(?:\s*,\s*{_VALUE})*)\s*\))""",
    re.IGNORECASE | re.VERBOSE,
)
_WHERE = re.compile(r"\bwhere\b", re.IGNORECASE)
_INSERT = re.compile(r"\s*insert\b[^(]*\(([^)]*)\)\s*values\s*\(([^;]*)", re.IGNORECASE)
_MORE_CONDITIONS = re.compile(r"\b(and|or|join|having|offset|skip)\b", re.IGNORECASE)
_LONGEST_SQL, _LONGEST_KEY = 20_000, 100


class Row(NamedTuple):
    table: str
    key: str

    @property
    def entity(self) -> str:
        # Some backends store a UUID with no hyphens, and both sides must spell it alike.
        key = str(UUID(self.key)) if re.fullmatch(r"[0-9a-f]{32}", self.key) else self.key
        return f"{_noun(self.table)}={key[:_LONGEST_KEY]}"


def rows_named(sql: str, params: Any, table: str) -> Iterator[Row]:
    """The rows of `table` that a statement gives by their keys, in its WHERE or as an INSERT."""
    places = _key_places(sql, table) if len(sql) <= _LONGEST_SQL else ()
    is_batch = isinstance(params, list) and params and isinstance(params[0], Mapping | list | tuple)
    for values in params if is_batch else [params]:
        for place in places:
            if (key := _value_at(place, values)) is not None:
                yield Row(table, str(key))


def rows_for(job: Publication, candidates: list[Row]) -> list[Row]:
    """Those that an argument names, in the order of the arguments.

    `user_id=5` does not name order 5. If `pk=5` fits rows of two tables, it names neither.
    """
    found: list[Row] = []
    for name, value in rows.arguments(job):
        same = {row for row in candidates if rows.spelling(row.key) == rows.spelling(value)}
        stem = rows.stem_of(name).replace("_", "")
        by_name = {row for row in same if _noun(row.table).replace("_", "").endswith(stem)}
        is_bare = name.startswith("#") or name in ("id", "pk", "key", "uuid", "ids", "pks")
        # A long key, such as a UUID, can be nothing else.
        fitting = by_name or (same if is_bare or len(str(value)) > 15 else set())
        if len({row.table for row in fitting}) == 1:
            found.append(fitting.pop())
    return found


def asks_only_by_key(sql: str) -> bool:
    """Whether a read that returns nothing shows that the row is not there."""
    return not _MORE_CONDITIONS.search(sql) and sql.lower().count("select") == 1


@lru_cache(maxsize=512)
def _key_places(sql: str, table: str) -> tuple[tuple[str, int], ...]:
    """The text of each value that is a key, and how many placeholders stand before it."""
    keys = {"id", "uuid", "pk", f"{_noun(table)}_id"}
    spans = []
    if insert := _INSERT.match(sql):
        columns = [name.strip(' \n`"').lower() for name in insert[1].split(",")]
        first_row = re.finditer(r"(?:%\(\w+\)s|'[^']*'|[^,()])+", insert[2])
        for column, value in zip(columns, first_row, strict=False):
            if column in keys:
                spans.append((insert.start(2) + value.start(), insert.start(2) + value.end()))
    elif where := _WHERE.search(sql):
        for condition in _CONDITION.finditer(sql, where.end()):
            is_own = (condition["table"] or table).lower() == table.lower()
            if is_own and condition["column"].lower() in keys:
                spans.append(condition.span("one" if condition["one"] else "many"))
    values = re.compile(f"{_SLOT}|{_LITERAL}")
    return tuple(
        (value[0], len(re.findall(_SLOT, sql[: value.start()])))
        for start, end in spans
        for value in values.finditer(sql, start, end)
    )


def _value_at(place: tuple[str, int], params: Any) -> object:
    text, position = place
    if text[0] not in "%?$:":
        return text.strip("'")
    if isinstance(params, Mapping):
        return params.get(text.removeprefix(":").removeprefix("%(").removesuffix(")s"))
    position = int(text[1:]) - 1 if text[0] == "$" else position
    if not isinstance(params, list | tuple) or position >= len(params):
        return None
    value = params[position]
    # psycopg's sized integers print with their class's name.
    return int(value) if isinstance(value, int) else value


@lru_cache(maxsize=512)
def _noun(table: str) -> str:
    """`order`, for Django's `shop_order` and for `orders`."""
    registry = getattr(sys.modules.get("django.apps"), "apps", None)
    for model in registry.get_models() if registry and registry.models_ready else []:
        if model._meta.db_table.lower() == table.lower():
            return str(model._meta.model_name)
    singular = re.sub(r"(?<=ss)es$|(?<=x)es$|(?<=[cs]h)es$|(?<=[^su])s$", "", table.lower())
    return re.sub(r"ie$", "y", singular) if table.lower().endswith("ies") else singular
