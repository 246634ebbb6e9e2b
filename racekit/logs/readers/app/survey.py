"""Parses a block into the table `records`, and finds out what is in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from racekit.logs.readers.app.mapping import Mapping
from racekit.logs.readers.app.shapes import Shape, interpret
from racekit.logs.readers.app.syntax import Record, Syntax
from racekit.logs.readers.base import Block

_NUMBER = r"#?\b[0-9a-f-]*\d[0-9a-f-]*\b"
# A field that the sample missed makes its line longer or shorter than the others of its shape.
_EXAMPLES = """
    SELECT shape::VARCHAR, event, lines, text FROM block JOIN (
        SELECT shape, any_value(event) AS event, count(*) AS lines, min(line) AS line
        FROM records GROUP BY shape, size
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


def survey(block: Block, syntax: Syntax, mapping: Mapping) -> Survey:
    records = [record for record in map(syntax.record, block.sample) if record]
    fields: list[str] = []
    examples: list[tuple[str, str, int, Record]] = []
    while True:
        roles = mapping.roles(records)
        wanted = sorted({name for names in roles.values() for name in names})
        if wanted == fields:
            break
        fields = wanted
        event = _first_of(roles["event"], fields)
        texts = {next((r[n] for n in roles["event"] if n in r), "") for r in records}
        if any(re.search(_NUMBER, text) for text in texts - mapping.events.keys()):
            event = f"trim(regexp_replace({event}, ' ?{_NUMBER}', '', 'g'))"
        present = " + ".join(
            f"(f{n} IS NULL)::BIGINT * {2 ** (n % 56)}" for n in range(len(fields))
        )
        block.database.execute(
            "CREATE OR REPLACE TEMP TABLE records AS SELECT * EXCLUDE (text), "
            f"{event} AS event, hash(event, {present}) AS shape, least(strlen(text) // 8, 99) AS size "
            f"FROM ({syntax.select(fields)})"
        )
        rows = block.database.execute(_EXAMPLES).fetchall()
        examples = [
            (key, name or "", count, syntax.record(text)) for key, name, count, text in rows
        ]
        records += [example for *_, example in examples]
    shapes: dict[str, Shape] = {}
    for key, name, count, example in examples:
        played = {role for role, names in roles.items() if not example.keys().isdisjoint(names)}
        if not is_foreign(example):
            shapes.setdefault(key, Shape(key, name, 0, example, played)).lines += count
    interpret([shape for shape in shapes.values() if shape.example], roles, mapping)
    return Survey(records, roles, fields, list(shapes.values()))


def is_foreign(record: Record) -> bool:
    """racekit's, PostgreSQL's and Sidekiq's JSON have readers of their own."""
    keys = record.keys()
    return "racekit" in keys or "error_severity" in keys or keys >= {"ts", "pid", "tid", "lvl"}


def _first_of(names: Sequence[str], fields: Sequence[str]) -> str:
    columns = [f"f{fields.index(name)}" for name in names]
    return f"coalesce({', '.join(columns)})" if columns else "NULL::VARCHAR"
