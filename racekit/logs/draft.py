"""Drafts a mapping from what is in an application's logs, for the user to complete."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from racekit.errors import RacekitError
from racekit.logs import engine, exports, files, tables, wrappers
from racekit.logs.readers.app import notes, values
from racekit.logs.readers.app.held import Held
from racekit.logs.readers.app.mapping import KINDS, Inference, NameMapping
from racekit.logs.readers.app.shapes import Shape
from racekit.logs.readers.app.survey import is_foreign, survey
from racekit.logs.readers.app.syntax import PREFIX_TIME, Csv, Json, Logfmt, Record, Syntax
from racekit.logs.readers.base import Block
from racekit.logs.readers.spans import SpanReader

_MOST_EVENTS = 40
_HINTS = {
    "event": "what happened",
    "time": "when",
    "entity": "the key of the row that the job needs; a list if there are several",
    "job_id": "the same on the enqueue and on the job's own lines",
    "job": "the job's class or name",
    "request_id": "the same on the write, the enqueue and the commit",
    "in_transaction": "true or false, on the enqueue",
    "state": "the row's state, as written and as the job saw it",
}
_SHADES = {"skip-missing": "missing", "responded": "ignore"}


@dataclass(frozen=True)
class Draft:
    fields: Sequence[str]
    events: Sequence[tuple[str, int, str | None]]
    """Each name, how often it was seen, and the kind that it is taken for."""
    toml: str
    inferred: Sequence[str] = ()
    """What came from the values, and so needs the user's check."""


def draft(paths: Sequence[Path]) -> Draft:
    """From the first block of each file, which is some tens of thousands of lines."""
    records: list[Record] = []
    shapes: list[Shape] = []
    roles: dict[str, list[str]] = {role: [] for role in _HINTS}
    has_traces = False
    with engine.connect() as database:
        held, numbers = Held("draft"), set()
        for number, file in enumerate(log for path in paths for log in files.logs_in(str(path))):
            numbers.add(number)
            _, text = next(file.blocks(), (0, ""))
            has_traces = has_traces or bool(file.unreadable_traces or SpanReader.sign.search(text))
            # An indented JSON document that lies beside the logs would pass for logfmt.
            if file.head[:1] in (["{"], ["["]) or exports.is_export(text):
                continue
            cursor = engine.new_cursor(database)
            engine.create_block(cursor, 0, text)
            wrappers.unwrap(cursor, text, file.name, file.head)
            lines = [line for (line,) in cursor.execute("SELECT text FROM block").fetchall()]
            block = Block(cursor, number, lines[:: len(lines) // 500 + 1], file.head)
            if not (found := next(_readings(block), None)):
                continue
            syntax, sampled = found
            known = NameMapping().roles(sampled)["event"]
            seen = survey(
                block, syntax, NameMapping({} if known else {"event": _guess_event(sampled)})
            )
            held.keep(block, syntax, seen)
            records += seen.records or sampled
            shapes += seen.shapes
            for role, names in roles.items():
                names += [name for name in seen.roles[role] if name not in [*names, PREFIX_TIME]]
    if not records and has_traces:
        raise RacekitError("traces need no mapping. Analyze them without --init.")
    if not records:
        raise RacekitError(
            "found no JSON Lines, logfmt or CSV records to map. A mapping is only for an "
            "application's own structured log: analyze other formats without --init."
        )
    fields = list(dict.fromkeys(name for r in records for name in r if name != PREFIX_TIME))
    counts: Counter[str] = Counter()
    for shape in shapes:
        if shape.event and shape.example:
            counts[shape.event] += shape.lines
    kinds = {shape.event: shape.meaning for shape in shapes if shape.meaning}
    examples = held.examples(numbers)
    inferred = values.infer(examples, NameMapping()) if held.parts else Inference()
    kinds |= {
        example.shape.event: example.shape.meaning
        for example in examples
        if example.shape.meaning and example.shape.event in inferred.entities
    }
    kinds |= inferred.events
    events = [(name, count, kinds.get(name)) for name, count in counts.most_common()]
    toml = "\n".join(_toml(fields, roles, events, inferred)) + "\n"
    return Draft(fields, events, toml, list(notes.guesses(inferred)))


def _readings(block: Block) -> Iterator[tuple[Syntax, list[Record]]]:
    syntaxes: list[Syntax] = [Json(), *map(Csv, tables.candidates(block.head)), Logfmt()]
    for syntax in syntaxes:
        records = [r for r in map(syntax.record, block.sample) if r and not is_foreign(r)]
        if len(records) * 3 > len(block.sample):
            yield syntax, records


def _guess_event(records: Sequence[Record]) -> list[str]:
    """The field that most records have, with the most different words in it."""

    def promise(name: str) -> tuple[bool, int]:
        texts = [record[name] for record in records if name in record]
        wordy = {value for value in texts if not any(map(str.isdigit, value))}
        return len(texts) > 0.9 * len(records) and bool(wordy), len(wordy)

    return [max(dict.fromkeys(name for record in records for name in record), key=promise)]


def _toml(
    fields: Sequence[str],
    roles: dict[str, list[str]],
    events: Sequence[tuple[str, int, str | None]],
    inferred: Inference,
) -> Iterator[str]:
    yield "# Fill in the blanks that your logs have, then: racekit analyze --mapping THIS_FILE LOGS"
    yield f"# Fields found: {', '.join(map(_quoted, fields))}"
    if inferred:
        yield "# Check each line marked as inferred, and remove its first # to confirm it."
    yield "\n[fields]"
    guessed = inferred.fields()
    for role, named in roles.items():
        names = list(dict.fromkeys([*guessed.get(role, ()), *named]))
        hint = f"inferred: {_HINTS[role]}" if guessed.get(role) else _HINTS[role]
        # Naming these would switch off the choice that is made for each event.
        automatic = "# " if guessed.get(role) or (names and role in {"entity", "state"}) else ""
        value = ", ".join(map(_quoted, names or [""]))
        yield f"{automatic}{role} = {f'[{value}]' if len(names) > 1 else value}  # {hint}"
    yield f"\n# Kinds: {', '.join(KINDS[:11])},\n# {', '.join(KINDS[11:])}."
    yield "[events]"
    for name, count, kind in sorted(events, key=lambda event: not event[2])[:_MOST_EVENTS]:
        # A shade that has no name here is left to be guessed again.
        line = f"{_quoted(name)} = {_quoted(_SHADES.get(kind or '', kind or ''))}  # {count} lines"
        if name in inferred.events:
            yield f"# {line}, inferred"
        else:
            yield line if kind in {None, *KINDS, *_SHADES} else f"# {line}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
