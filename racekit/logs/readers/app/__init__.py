"""An application's own records: JSON Lines, logfmt or a CSV export."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from racekit.logs import tables
from racekit.logs.analysis import Doubt
from racekit.logs.engine import Database, exists, sql
from racekit.logs.options import AnalysisOptions
from racekit.logs.readers.app import mapping, names, notes, values
from racekit.logs.readers.app.held import Held
from racekit.logs.readers.app.shapes import ENQUEUES, WRITES, Shape, actor_role
from racekit.logs.readers.app.survey import Survey, is_foreign, survey
from racekit.logs.readers.app.syntax import Csv, Json, Logfmt, Syntax
from racekit.logs.readers.base import Block, Reader
from racekit.logs.stamps import stamp_columns

_KINDS = {
    **dict.fromkeys(WRITES, "write"),
    **dict.fromkeys(ENQUEUES, "published"),
    **dict.fromkeys(("done", "retry", "failed", "raised"), "finish"),
    "enqueue-failed": "enqueue-requested",
    "missing": "observed",
    "skip-missing": "skip",
    **dict.fromkeys(("ignore", "responded")),
}
_OUTCOMES = {name: name for name in ("done", "retry", "failed", "raised")}
_STATES = {
    **dict.fromkeys(("missing", "skip-missing", "deleted"), "missing"),
    **dict.fromkeys(("inserted", "observed"), "present"),
}


class AppReader(Reader):
    def __init__(self, options: AnalysisOptions, names: Sequence[str]) -> None:
        super().__init__(options, names)
        self.mapping = mapping.load(options.mapping)
        self._with_records: set[int] = set()
        self._with_events: set[int] = set()
        self._with_other_events: set[int] = set()
        self._fields_seen: set[str] = set()
        self._held = Held(self.name)

    def syntaxes(self, block: Block) -> Iterator[Syntax]:
        raise NotImplementedError

    def syntax(self, block: Block) -> Syntax | None:
        for syntax in self.syntaxes(block):
            records = (record for record in map(syntax.record, block.sample) if record)
            if any(not is_foreign(r) and self.mapping.roles([r])["event"] for r in records):
                return syntax
        return None

    def recognises(self, block: Block) -> bool:
        return self.syntax(block) is not None

    def read(self, block: Block) -> str:
        syntax = self.syntax(block)
        assert syntax is not None
        found = survey(block, syntax, self.mapping)
        self._with_records.add(block.file)
        self._fields_seen.update(found.fields)
        if any(_kind(shape) for shape in found.shapes):
            self._with_events.add(block.file)
        elif not values.strangers(found.shapes, found.roles) and exists(
            block.database, f"events WHERE file = {block.file}"
        ):
            # A framework's messages, among lines that another reader has understood.
            self._with_other_events.add(block.file)
        self._held.keep(block, syntax, found)
        self.notices = [
            f"{self.names[file]} has records, but no event that racekit knows. "
            "Run racekit analyze --init on it to name its fields and events."
            for file in sorted(self._with_records - self._with_events - self._with_other_events)
        ]
        if block.file not in self._with_events:
            return "SELECT line FROM block LIMIT 0"
        return self._events(block, syntax, found)

    def _events(self, block: Block, syntax: Syntax, found: Survey) -> str:
        # Without an event's name a line of pairs is more likely a plain causal line.
        shapes = [s for s in found.shapes if s.event or not isinstance(syntax, Logfmt)]
        strangers = {shape.key for shape in values.strangers(shapes, found.roles)}
        meanings = json.dumps(
            [
                _row(shape, found)
                | {"inferred": self._is_inferred(shape), "stranger": shape.key in strangers}
                for shape in shapes
            ]
        )
        block.database.execute(sql("readers/app/events:shape_meanings"), [meanings])
        return self._select(found)

    def _is_inferred(self, shape: Shape) -> bool:
        inferred = self.mapping.inferred
        used = inferred.touches(shape.event) or inferred.request in shape.example
        return used and _kind(shape) is not None

    def _select(self, found: Survey) -> str:
        time_field = next(iter(found.roles["time"]), None)
        times = [record[time_field] for record in found.records if time_field in record]
        actor = actor_role(found.shapes)
        columns = {role: found.column(role) for role in mapping.ROLES}
        columns |= {role: _by_shape(role, found) for role in ("entity", "state")}
        return sql(
            "readers/app/events:events",
            **columns,
            stamps=stamp_columns("clock", times, self.mapping.day_first)
            if times
            else "stamp, zoned, resolution",
            actor=found.column(actor) if actor.endswith(("t_id", "n_id")) else "NULL",
            by_process=actor in {"thread", "process"},
        )

    def finish(self, database: Database) -> None:
        self.notices += [
            f"The mapping gives {role} as {' or '.join(fields)}, but no {self.name} record has "
            "such a field. Check its spelling and its case."
            for role, fields in self.mapping.fields.items()
            if self._fields_seen.isdisjoint(fields)
        ]
        self._read_by_values(database)
        if exists(database, "events WHERE kind = 'write' AND starts_with(label, 'status=')"):
            database.execute(sql("readers/app/events:named_states"))
        if exists(database, "events WHERE job_guess = 'entity' AND job IS NULL"):
            database.execute(sql("readers/app/events:polls"))

    def _read_by_values(self, database: Database) -> None:
        held = self._held
        if not held.parts and not held.unknown:
            return
        # The loader has dropped the events of files that only repeat another.
        files = {
            file for (file,) in database.execute("SELECT DISTINCT file FROM events").fetchall()
        }
        examples = held.examples(files) if held.parts else []
        inferred = values.infer(examples, self.mapping)
        self.mapping = replace(self.mapping, inferred=inferred)
        understood: set[str] = set()
        for block, syntax in held.blocks(database, files if inferred else set()):
            found = survey(block, syntax, self.mapping)
            understood.update(shape.event for shape in found.shapes if shape.meaning)
            events = self._events(block, syntax, found)
            block.database.execute(sql("readers/app/events:again", file=block.file, events=events))
        held.drop(database)
        unknown: Counter[str] = Counter()
        for file in sorted(files & held.unknown.keys()):
            unknown.update({e: n for e, n in held.unknown[file].items() if e not in understood})
        self.notices += notes.about(inferred, examples, unknown)
        if unknown:
            ((jobs,),) = database.execute(sql("readers/app/events:in_doubt")).fetchall()
            self.undecided[Doubt.UNKNOWN_EVENTS] += jobs
        database.execute(sql("readers/app/events:forget_strangers"))


class JsonReader(AppReader):
    name = "json"

    def syntaxes(self, block: Block) -> Iterator[Syntax]:
        yield Json()


class LogfmtReader(AppReader):
    name = "logfmt"

    def syntaxes(self, block: Block) -> Iterator[Syntax]:
        yield Logfmt()


class CsvReader(AppReader):
    name = "csv"

    def syntaxes(self, block: Block) -> Iterator[Csv]:
        for table in tables.candidates(block.head):
            if self.mapping.roles([dict.fromkeys(table.header, "")])["event"]:
                yield Csv(table)


def _kind(shape: Shape) -> str | None:
    return _KINDS.get(shape.meaning or "ignore", shape.meaning)


def _row(shape: Shape, found: Survey) -> dict[str, object]:
    meaning, kind, said = shape.meaning or "", _kind(shape), names.words(shape.event)
    own_type = shape.entity is None or names.plain_name(shape.entity) == "entity"
    unnamed_enqueue = meaning in ENQUEUES and not found.roles["job"]
    named_state = f"status={said[-1]}" if meaning == "write" and not shape.state else None
    noun = shape.noun or names.noun(shape.entity or "") or names.plain_name(shape.entity or "")
    may_insert = meaning == "write" and "updated" not in said
    return {
        "shape": shape.key,
        "kind": kind,
        "of_job": shape.of_job,
        "entity_field": found.fields.index(shape.entity) if shape.entity else None,
        "prefix": "" if own_type else f"{noun}=",
        "state_field": found.fields.index(shape.state) if shape.state else None,
        "said_state": _STATES.get(meaning),
        "said_outcome": "raised" if meaning == "enqueue-failed" else _OUTCOMES.get(meaning),
        "said_job": names.stem(shape.event) or None if unnamed_enqueue else None,
        "said_label": shape.event if kind == "effect" else named_state,
        "inserted": None if may_insert else meaning == "inserted",
        "after_commit": meaning == "published-after-commit",
        "deferrable_enqueue": meaning == "maybe-published",
    }


def _by_shape(role: str, found: Survey) -> str:
    numbers = [found.fields.index(name) for name in found.roles[role]]
    cases = " ".join(f"WHEN {number} THEN f{number}" for number in numbers)
    return f"CASE {role}_field {cases} END" if cases else "NULL::VARCHAR"
