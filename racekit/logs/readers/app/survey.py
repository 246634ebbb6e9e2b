"""Parses a block into the table `records`, and finds out what is in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from racekit.logs.engine import sql
from racekit.logs.readers.app.mapping import NameMapping
from racekit.logs.readers.app.shapes import Shape, choose_rows, classify
from racekit.logs.readers.app.syntax import Record, Syntax
from racekit.logs.readers.base import Block

_NUMBER = r" #?[0-9a-f-]*\d[0-9a-f-]*\b"
# A field that the sample missed makes its line longer or shorter than the others of its shape.
_EXAMPLES = """
    SELECT shape::VARCHAR, event, lines, line, text FROM block JOIN (
        SELECT shape, any_value(event) AS event, count(*) AS lines, min(line) AS line
        FROM records WHERE shape IS NOT NULL GROUP BY shape, size
    ) USING (line)
    ORDER BY line
"""


@dataclass(frozen=True)
class Survey:
    records: Sequence[Record]
    roles: dict[str, list[str]]
    fields: Sequence[str]
    shapes: Sequence[Shape]

    def column(self, role: str) -> str:
        return _first_of(self.roles[role], self.fields)


def survey(block: Block, syntax: Syntax, mapping: NameMapping) -> Survey:
    records = [record for record in map(syntax.record, block.sample) if record]
    examples: list[tuple[str, str, int, int, Record]] = []
    last_query = None
    while True:
        roles = mapping.roles(records)
        fields = sorted({name for names in roles.values() for name in names})
        event = _first_of(roles["event"], fields)
        texts = {next((r[n] for n in roles["event"] if n in r), "") for r in records}
        if any(re.search(_NUMBER, text) and text not in mapping.events for text in texts):
            event = f"trim(regexp_replace({event}, '{_NUMBER}', '', 'g'))"
        columns = [f"f{number}" for number in range(len(fields))]
        query = sql(
            "readers/app/events:records",
            fields=", ".join(columns),
            absences=", ".join(f"{column} IS NULL" for column in columns),
            event=event,
            parsed=syntax.select(fields),
        )
        if query == last_query:
            break
        block.database.execute(last_query := query)
        rows = block.database.execute(_EXAMPLES).fetchall()
        examples = [
            (key, name or "", count, line, syntax.record(text))
            for key, name, count, line, text in rows
        ]
        records += [example for *_, example in examples]
    shapes: dict[str, Shape] = {}
    for key, name, count, line, example in examples:
        played = {role for role, names in roles.items() if not example.keys().isdisjoint(names)}
        if not is_foreign(example):
            shapes.setdefault(key, Shape(key, name, 0, line, example, played)).lines += count
    classify([shape for shape in shapes.values() if shape.example], mapping)
    choose_rows(list(shapes.values()), roles, mapping)
    return Survey(records, roles, fields, list(shapes.values()))


def is_foreign(record: Record) -> bool:
    """racekit's, PostgreSQL's and Sidekiq's JSON have readers of their own."""
    keys = record.keys()
    return "racekit" in keys or "error_severity" in keys or keys >= {"ts", "pid", "tid", "lvl"}


def _first_of(names: Sequence[str], fields: Sequence[str]) -> str:
    columns = [f"f{fields.index(name)}" for name in names]
    return f"coalesce({', '.join(columns)})" if columns else "NULL::VARCHAR"
