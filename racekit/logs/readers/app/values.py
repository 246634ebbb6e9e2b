"""What the names leave open, inferred from the values that records share.

Requests and jobs usually log to different files, so this looks at examples from all of them.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product

from racekit.logs.readers.app import names
from racekit.logs.readers.app.mapping import Inference, NameMapping
from racekit.logs.readers.app.shapes import ENQUEUES, JOB_EVENTS, LOOKS, WRITES, Shape
from racekit.logs.readers.app.syntax import Record

ENDINGS = frozenset({"commit", "rollback"})
_KEY = re.compile(r"(?!\d{4}-\d\d-\d\d[T ]|-?\d+\.\d+$)(?=.*\d)\S{1,80}")
_STATE = re.compile(r"[^\W\d][\w -]{0,30}|\d\d?")
_OPEN = frozenset({"true", "open", "yes", "t", "active", "1"})
_MOST_FIELDS = 30


@dataclass(eq=False)
class Example:
    """One record, and what its names tell."""

    file: int
    line: int
    shape: Shape
    record: Record
    roles: dict[str, list[str]]
    spare: Record = field(init=False)

    def __post_init__(self) -> None:
        self.spare = spare_fields(self.record, self.roles)

    def value(self, role: str) -> str | None:
        return next((self.record[name] for name in self.roles[role] if name in self.record), None)


def spare_fields(record: Record, roles: dict[str, list[str]]) -> Record:
    """The fields that have no role by their name."""
    taken = {name for fields in roles.values() for name in fields}
    spare = [name for name in record if name not in taken and not names.is_plumbing(name)]
    return {name: record[name] for name in spare[:_MOST_FIELDS]}


def hopeful(shapes: Sequence[Shape], roles: dict[str, list[str]]) -> list[Shape]:
    """The shapes as they would be if each that lacks only an entity turned out to have one."""
    return [
        replace(shape, meaning=shape.given_a_row, of_job=shape.given_a_row in JOB_EVENTS)
        if shape.given_a_row and _keys(shape, roles)
        else shape
        for shape in shapes
    ]


def strangers(shapes: Sequence[Shape], roles: dict[str, list[str]]) -> list[Shape]:
    """The events with no meaning that may yet be a step of a transaction or of a job."""
    known = {name for s in shapes if s.meaning not in {None, "ignore"} for name in _keys(s, roles)}
    return [
        shape
        for shape in shapes
        if shape.meaning is None
        and shape.event
        # A status poll has a known name, and was set aside on purpose.
        and (shape.given_a_row or names.meaning(shape.event) is None or shape.of_job)
        and (
            shape.roles & {"in_transaction", "job_id", "entity", "entity_id"}
            or known.intersection(shape.example)
            or (shape.given_a_row in ENQUEUES and "queu" in shape.event.lower())
            or any(map(_says_state, spare_fields(shape.example, roles)))
        )
    ]


def leaves_open(shapes: Sequence[Shape], roles: dict[str, list[str]]) -> bool:
    """Whether values could tell more about these shapes than their names did."""
    for shape in shapes:
        spare = spare_fields(shape.example, roles).values()
        if shape.meaning in WRITES | ENQUEUES | LOOKS and _lacks_row(shape) and _keys(shape, roles):
            return True
        if shape.meaning in {"write", "observed"} and not shape.state:
            if any(map(_STATE.fullmatch, spare)):
                return True
        elif shape.meaning in ENDINGS and "request_id" not in shape.roles and _keys(shape, roles):
            return True
    return any(
        shape.roles & {"state", "in_transaction"} or spare_fields(shape.example, roles)
        for shape in strangers(shapes, roles)
    )


def _keys(shape: Shape, roles: dict[str, list[str]]) -> list[str]:
    spare = spare_fields(shape.example, roles)
    return [name for name, value in spare.items() if _KEY.fullmatch(value)]


def _lacks_row(shape: Shape) -> bool:
    if shape.entity is None:
        return "entity_id" not in shape.roles
    noun = names.noun(shape.entity)
    return noun in names.BYSTANDERS and noun not in names.words(shape.event)


@lru_cache(4096)
def _says_state(name: str) -> bool:
    return not names.STATE_WORDS.isdisjoint(names.words(name)[-1:])


def infer(examples: Sequence[Example], mapping: NameMapping) -> Inference:
    found = Inference()
    examples = sorted(examples, key=lambda example: (example.file, example.line))
    if "entity" not in mapping.fields:
        _find_entities(examples, found)
    if "request_id" not in mapping.fields:
        _find_request(examples, found)
    _find_states(examples, found, told="state" in mapping.fields)
    return found


def _of(examples: Iterable[Example], meanings: Iterable[str | None]) -> list[Example]:
    wanted = set(meanings)
    return [example for example in examples if example.shape.meaning in wanted]


def _by_event(examples: Iterable[Example]) -> dict[str, list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.shape.event].append(example)
    return groups


def _key_values(examples: Iterable[Example]) -> dict[str, set[str]]:
    values = defaultdict(set)
    for example in examples:
        for name, value in example.spare.items():
            if _KEY.fullmatch(value):
                values[name].add(value)
    return values


def _carriers(name: str, sources: Sequence[Example], others: Sequence[Example]) -> list[str]:
    """The fields in which the others repeat the value that the sources have in `name`."""
    values = {source.record[name] for source in sources if name in source.record}
    tied = defaultdict(set)
    for source, role in product(sources, ("job_id", "request_id")):
        if name in source.record and (tie := source.value(role)):
            tied[tie].add(source.record[name])
    pairs = [
        (other, tied[tie])
        for other in others
        if (tie := other.value("job_id") or other.value("request_id")) and tie in tied
    ]
    fields = _key_values(others)
    for other in others:
        if other.shape.entity and other.shape.entity in other.record:
            fields[other.shape.entity].add(other.record[other.shape.entity])
    carriers = []
    for candidate, theirs in fields.items():
        agree = [o.record[candidate] in own for o, own in pairs if candidate in o.record]
        if agree:
            same = sum(agree) > 0.8 * len(agree)
        elif candidate == name:
            # The examples of two files need not cover the same minutes.
            same = True
        else:
            # Short numbers meet by chance.
            shared = sum(len(value) > 3 for value in values & theirs)
            same = 2 * shared > min(len(values), len(theirs))
        if same:
            carriers.append(candidate)
    return sorted(carriers, key=lambda candidate: (candidate != name, candidate))


def _find_entities(examples: Sequence[Example], found: Inference) -> None:
    """The entity is the value that a write, an enqueue and a job share."""
    requests = [e for e in examples if not e.shape.of_job and e.value("job_id") is None]
    writers = _of(requests, {*WRITES, None})
    jobs = [e for e in examples if e.shape.of_job or (not e.shape.meaning and e.value("job_id"))]
    on_endings = _key_values(_of(examples, {*ENDINGS, "begin", "responded"}))
    # With no enqueue understood, a start stands in. Else one tenant's jobs would pass for one job.
    anchors = _of(examples, ENQUEUES) or _of(examples, {"start"})
    for event, enqueues in _by_event(anchors).items():
        ranked = []
        for name, values in _key_values(enqueues).items():
            written, read = _carriers(name, enqueues, writers), _carriers(name, enqueues, jobs)
            # A version or a region is shared too, but it is the same for every job.
            varies = len(values) > 1 or len(enqueues) < 3
            if written and (read or not jobs) and varies:
                noun = _noun(written[0])
                named = any(
                    noun in "_".join(names.words(e.shape.event))
                    for e in (*writers, *_of(jobs, LOOKS))
                    if not e.record.keys().isdisjoint([*written, *read])
                )
                if named or name not in on_endings or "request_id" in enqueues[0].shape.roles:
                    ranked.append(
                        ((named, name not in on_endings, len(values)), name, written, read)
                    )
        ranked.sort(reverse=True)
        if not ranked or (len(ranked) > 1 and ranked[0][0] == ranked[1][0]):
            continue
        (named, _, distinct), name, written, read = ranked[0]
        shape = enqueues[0].shape
        by_name = {e.record.get(shape.entity or "") for e in enqueues}
        if not _lacks_row(shape) or (shape.entity and not named and len(by_name) >= distinct):
            continue
        noun = _noun(written[0])
        found.entities[event] = (name, noun)
        for group, fields in ((writers, written), (jobs, read), (_of(requests, ENDINGS), [name])):
            for example in group:
                own = next((each for each in fields if each in example.record), None)
                if own and own != example.shape.entity and _lacks_row(example.shape):
                    found.entities.setdefault(example.shape.event, (own, noun))


def _noun(name: str) -> str:
    return names.noun(name) or names.plain_name(name) or "id"


def _find_request(examples: Sequence[Example], found: Inference) -> None:
    """The request is the other value that an enqueue shares with a commit."""
    enqueues, endings = _of(examples, ENQUEUES), _of(examples, ENDINGS)
    if any(example.value("request_id") or example.value("transaction_id") for example in endings):
        return
    rows = {name for name, _ in found.entities.values()}
    enqueued = _key_values(enqueues)
    # Each request ends once or twice, where a host's or a thread's name comes back.
    fields = [
        name
        for name, values in _key_values(endings).items()
        if name not in rows and values & enqueued[name] and 2 * len(values) > len(endings)
    ]
    if len(fields) == 1:
        found.request = fields[0]


def _row(example: Example, found: Inference) -> str | None:
    name, _ = found.entities.get(example.shape.event, (example.shape.entity or "", ""))
    return example.record.get(name) or example.value("entity_id")


def _writes(examples: Sequence[Example], found: Inference) -> Iterator[Example]:
    """The known writes, and for an enqueue with none, the last unknown event on its row."""
    yield from _of(examples, {"write"})
    before: dict[object, list[Example]] = defaultdict(list)
    for example in examples:
        if not (row := _row(example, found)) or example.shape.of_job:
            continue
        key = (example.file, row, example.value("request_id") or example.record.get(found.request))
        if example.shape.meaning in ENQUEUES:
            earlier = before.pop(key, [])
            if not _of(earlier, WRITES):
                yield from [e for e in _of(earlier, {None}) if _may_write(e)][-1:]
        else:
            before[key].append(example)


def _may_write(example: Example) -> bool:
    # `order_viewed` was only set aside as no job's read. Its name still rules out a write.
    return names.meaning(example.shape.event) is None and bool(
        _in_transaction(example) or state_fields(example)
    )


def _in_transaction(example: Example) -> bool:
    return (example.value("in_transaction") or "").lower() in _OPEN


def state_fields(example: Example) -> list[str]:
    if example.shape.state:
        return [example.shape.state]
    return [name for name, value in example.spare.items() if _STATE.fullmatch(value)]


def _first_looks(examples: Sequence[Example], found: Inference) -> Iterator[Example]:
    """The known reads, and for a job with none, its first unknown event that has a state."""
    looks = _of(examples, LOOKS)
    yield from _of(looks, {"observed"})
    seen = {look.value("job_id") for look in looks}
    for example in _of(examples, {None}):
        job, unnamed = example.value("job_id"), names.meaning(example.shape.event) is None
        if job and job not in seen and unnamed and _row(example, found) and state_fields(example):
            seen.add(job)
            yield example


def _find_states(examples: Sequence[Example], found: Inference, *, told: bool) -> None:
    """The state is what differs between the write and the read."""
    writes = _by_event(_writes(examples, found))
    looks = _by_event(_first_looks(examples, found))
    # A field that is on these lines too describes the process, and not the row.
    setting = {name for e in _of(examples, {*ENDINGS, "begin", "responded"}) for name in e.spare}
    known_rows = {_row(look, found) for look in _of(examples, LOOKS)} - {None}
    for (write, written), (look, seen) in product(writes.items(), looks.items()):
        unknown_look = seen[0].shape.meaning is None
        if unknown_look and any(_row(example, found) in known_rows for example in seen):
            continue
        # `template_loaded` may have a status too, so it must show the written one at times.
        subject = set(names.words(names.stem(look)))
        row_words = names.words(f"{write} {found.entities.get(look, ('', ''))[1]}")
        sure_look = not unknown_look and (not subject or not subject.isdisjoint(row_words))
        pairs = [
            (ours, theirs)
            for ours, theirs in product(_common(written, told=told), _common(seen, told=told))
            if setting.isdisjoint((ours, theirs))
            and _is_state(
                _states(written, ours, found),
                _states(seen, theirs, found),
                named=_named_alike(ours, theirs),
                sure_look=sure_look,
            )
        ]
        pairs = [pair for pair in pairs if _named_alike(*pair)] or pairs
        if len(pairs) != 1:
            continue
        for event, group, name, kind in (
            (write, written, pairs[0][0], "write"),
            (look, seen, pairs[0][1], "observed"),
        ):
            if not group[0].shape.state or event in found.entities:
                found.states[event] = name
            if group[0].shape.meaning is None:
                found.events[event] = kind
    for event, written in writes.items():
        changes = written[0].shape.state or any(map(_says_state, written[0].spare))
        if written[0].shape.meaning is None and changes and any(map(_in_transaction, written)):
            found.events[event] = "write"


def _common(examples: Sequence[Example], *, told: bool) -> list[str]:
    counts = Counter(n for e in examples if e.shape.state or not told for n in state_fields(e))
    return [name for name, lines in counts.items() if 2 * lines > len(examples)]


def _states(examples: Sequence[Example], name: str, found: Inference) -> dict[str, str]:
    """The first value of this field for each row."""
    return {
        row: example.record[name].lower()
        for example in reversed(examples)
        if name in example.record and (row := _row(example, found))
    }


def _named_alike(ours: str, theirs: str) -> bool:
    return _says_state(ours) and names.plain_name(ours) == names.plain_name(theirs)


def _is_state(
    written: dict[str, str], seen: dict[str, str], *, named: bool, sure_look: bool
) -> bool:
    pairs = {(written[row], seen[row]) for row in written.keys() & seen.keys()}
    sometimes_same = any(ours == theirs for ours, theirs in pairs)
    if named:
        # A job that never shows the written state may be logging a change of its own.
        return bool(written and seen) and (sure_look or sometimes_same)
    # `web` and `worker` always differ, and two zones differ both ways round. A state does neither.
    changes = {(ours, theirs) for ours, theirs in pairs if ours != theirs}
    return sometimes_same and bool(changes) and not any((b, a) in changes for a, b in changes)
