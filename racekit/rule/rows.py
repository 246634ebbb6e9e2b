"""What a write's text and parameters say about the job published just before it."""

from __future__ import annotations

import datetime
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from racekit.probes.links import POSTGRESQL, Statement
from racekit.probes.publications import Publication
from racekit.rule.journal import Write

_ASSIGNMENTS = re.compile(r"\s*update\b.*?\bset\b(.*?)(?:\bwhere\b|$)", re.IGNORECASE | re.DOTALL)
_CLOCK = re.compile(r"\b(now\(\)|current_timestamp)", re.IGNORECASE)
_INSERTS_ID = re.compile(r"\s*insert\b[^(]*\(\s*\W?id\W?\s*[,)]", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"%s|%\(|\?|\$\d|(?<!:):\w")
_INSERT = re.compile(r"\s*insert\b", re.IGNORECASE)
_RETURNS_ID = re.compile(r'\breturning\s+[\w".]*?(id|pk)"?\s*(,|;|$)', re.IGNORECASE)
_LONGEST_SMALL_KEY, _MOST_KEYS_MADE, _RETURNING_WITHIN = 15, 1_000, 500
_KEY_SUFFIX = re.compile(r"_(id|pk|uuid)s?$")


def stores_only_job_id(write: Write, publication: Publication, *, inserts_too: bool) -> bool:
    """As `UPDATE orders SET task_id = ...` does, perhaps with a timestamp beside it."""
    ids = {spelling(part.job_id) for part in (publication, *publication.parts) if part.job_id}
    if publication.mocked:
        with suppress(Exception):
            ids.add(spelling(publication.result.id))  # type: ignore[attr-defined]
    text, values = write.sql, list(values_in(write.params))
    if assignments := _ASSIGNMENTS.match(write.sql):
        # An id after WHERE only finds the row, as in `SET state = 'queued' WHERE task_id = ...`.
        text, values = assignments[1], _values_of(assignments[1], write.params)
    is_in_text = any(each in spelling(text) for each in ids if len(each) > _LONGEST_SMALL_KEY)
    if not (is_in_text or ids & set(map(spelling, values))):
        return False
    if assignments:
        timestamps = sum(map(_is_timestamp, values)) + len(_CLOCK.findall(text))
        return text.count("=") - timestamps <= 1
    return inserts_too


def assigned_columns(write: Write) -> list[str]:
    assignments = _ASSIGNMENTS.match(write.sql)
    return re.findall(r"(\w+)\W?\s*=", assignments[1]) if assignments else []


def _values_of(start: str, params: object) -> list[object]:
    """The parameters of the placeholders in the first part of a statement."""
    if isinstance(params, Mapping):
        return [
            value for name, value in params.items() if re.search(rf"[(:]{re.escape(name)}\b", start)
        ]
    values = list(values_in(params))
    if numbered := re.findall(r"\$(\d+)", start):
        return [value for place, value in enumerate(values, 1) if str(place) in numbered]
    return values[: len(_PLACEHOLDER.findall(start))]


def keys_made(statement: Statement) -> list[object]:
    """The keys that the database has just given to new rows, where the driver shows them.

    The application has yet to fetch them, so this must not move its cursor.
    """
    cursor: Any = statement.cursor
    if cursor is None or not _INSERT.match(statement.sql):
        return []
    if statement.link.dialect != POSTGRESQL:
        return [key] if (key := getattr(cursor, "lastrowid", None)) else []
    if not _RETURNS_ID.search(statement.sql[-_RETURNING_WITHIN:]):
        return []
    if hasattr(cursor, "pgresult"):
        result = cursor.pgresult
        has_text = result is not None and result.nfields and not result.fformat(0)
        count = min(result.ntuples, _MOST_KEYS_MADE) if has_text else 0
        return [bytes(result.get_value(row, 0) or b"").decode() for row in range(count)]
    if not (hasattr(cursor, "scroll") and cursor.description and cursor.rowcount == 1):
        return []
    # psycopg2 has the row in memory, and can go back.
    made = cursor.fetchmany(1)
    if made:
        cursor.scroll(0, "absolute")
    return [next(iter(row.values() if isinstance(row, Mapping) else row)) for row in made]


def given_key(write: Write) -> list[object]:
    """The value of an INSERT's first column, if that is `id`."""
    return list(values_in(write.params))[:1] if _INSERTS_ID.match(write.sql) else []


def names_row(write: Write, publication: Publication) -> bool:
    """Whether the write is to a row that one of the job's arguments identifies."""
    values = [spelling(value) for value in values_in(write.params)]
    head, _, condition = write.sql.lower().rpartition("where")
    if head:
        # The placeholders after WHERE take the last parameters.
        keys = values[len(values) - len(_PLACEHOLDER.findall(condition)) :]
        keys += re.findall(r"=\s*'?([\w-]+)", condition)
    else:
        keys = [spelling(value) for value in given_key(write)]
    for name, value in arguments(publication):
        if not _may_be_key_of(name, write):
            continue
        # A small number is a key only where a key stands; a long token can be nothing else.
        if spelling(value) in (values if len(str(value)) > _LONGEST_SMALL_KEY else keys):
            return True
    return False


def stem_of(argument: str) -> str:
    return _KEY_SUFFIX.sub("", argument)


def _may_be_key_of(argument: str, write: Write) -> bool:
    """`book_id` fits `shop_books` and any table with that column, but not `books_shelf`."""
    stem = stem_of(argument)
    if stem == argument or re.search(rf"\b{re.escape(stem)}_id\b", write.sql):
        return True
    singular_or_plural = re.escape(stem.replace("_", "")[:-1]) + r"(\w|\ws|\wes)$"
    return bool(re.search(singular_or_plural, (write.table or "").replace("_", "").lower()))


def arguments(publication: Publication) -> Iterator[tuple[str, object]]:
    for part in publication.parts or [publication]:
        named: dict[str, object] = {f"#{n}": value for n, value in enumerate(part.args)}
        with suppress(TypeError, ValueError):
            parameters = inspect.signature(part.function).parameters  # type: ignore[arg-type]
            names = [name for name in parameters if name not in ("self", "ctx", "context")]
            named = dict(zip(names, part.args, strict=False))
        for name, value in {**named, **part.kwargs}.items():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, int | str | UUID) and not isinstance(item, bool):
                    yield name, item


def values_in(params: object) -> Iterator[object]:
    if isinstance(params, Mapping | list | tuple):
        for value in params.values() if isinstance(params, Mapping) else params:
            yield from values_in(value)
    elif params is not None:
        yield params


def spelling(value: object) -> str:
    """Without hyphens, which some backends drop from UUIDs."""
    return (str(int(value)) if isinstance(value, int) else str(value)).replace("-", "")


def _is_timestamp(value: object) -> bool:
    as_text = isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[ T]\d\d:", value)
    return isinstance(value, datetime.datetime) or bool(as_text)
