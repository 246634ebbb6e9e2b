"""Says how two runs of a job differ, leaving out what differs between any two runs."""

from __future__ import annotations

import datetime
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

from racekit.prove.job_runs import Effect, JobRun, Read

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[.\d]*")
_SHOWN_COLUMNS = 3
_LONGEST_VALUE = 200
_CLOCK_SPAN = 3600
"""A number that is a Unix time from this many seconds back is taken for one."""


def read_difference(
    early: JobRun, late: JobRun, again: JobRun, *, times: bool = False
) -> tuple[str, str] | None:
    """What the first differing read gave before the commit, and after. `again` repeats `late`."""
    steady = _comparable if times else _steady
    for before, after, repeat in _same_questions(early, late, again):
        if len(before.rows) != len(after.rows) == len(repeat.rows):
            return _rows(before), _rows(after)
        for old, new, same in zip(*map(_in_order, (before, after, repeat)), strict=False):
            if changed := list(_changed(old, new, same, steady))[:_SHOWN_COLUMNS]:
                return _cells(before, old, changed), _cells(after, new, changed)
    return None


def missed_a_row(early: JobRun, late: JobRun, again: JobRun) -> bool:
    """Whether the first read that differs found nothing before the commit."""
    for before, after, repeat in _same_questions(early, late, again):
        runs = JobRun([before]), JobRun([after]), JobRun([repeat])
        if read_difference(*runs):
            return not before.rows
    return False


def without_first_use(run: JobRun, late: JobRun) -> JobRun:
    """The run without its inserts of rows that it looked for, and that the late run had."""

    def is_first_use(effect: Effect) -> bool:
        table = effect.what.removeprefix("wrote ")
        inserts = "".join(map(str, effect.values[:1])).lstrip()[:6].upper() == "INSERT"
        missed = any(not read.rows and _names_table(read, table) for read in run.reads)
        return inserts and missed and effect.what not in _names(late)

    return replace(run, effects=[effect for effect in run.effects if not is_first_use(effect)])


def _names_table(read: Read, table: str) -> bool:
    return bool(re.search(rf"\b{re.escape(table)}\b", read.sql))


def only_read_at_first(early: JobRun, late: JobRun, tables: Iterable[str]) -> bool:
    """Whether the late run had no need to read one of these tables, though the early run did."""

    def reads(run: JobRun, table: str) -> bool:
        return any(_names_table(read, table) for read in run.reads)

    return any(reads(early, table) and not reads(late, table) for table in tables)


def same_work(run: JobRun, other: JobRun) -> bool:
    """Whether two runs had the same kinds of effect, whatever their values."""
    return type(run.error) is type(other.error) and _names(run) == _names(other)


def same_values(
    run: JobRun, late: JobRun, again: JobRun, late_ids: Sequence[object], ids: Sequence[object]
) -> bool:
    """For a `run` from another run of the test, where the job was given other ids."""
    renamed = {str(old): str(new) for old, new in zip(late_ids, ids, strict=False)}
    unsteady = unsteady_values(late, again)

    def words(value: object) -> list[str]:
        return re.findall(r"[\w-]+", str(_steady(value)))

    def alike(ours: list[str], theirs: list[str]) -> bool:
        return len(ours) == len(theirs) and all(
            new in (old, renamed.get(old)) for new, old in zip(ours, theirs, strict=True)
        )

    return all(
        (ours.what, index) in unsteady or alike(words(new), words(old))
        for ours, theirs in zip(run.effects, late.effects, strict=True)
        for index, (new, old) in enumerate(zip(ours.values, theirs.values, strict=False))
    )


def same_effects(run: JobRun, late: JobRun, again: JobRun) -> bool:
    if not same_work(run, late):
        return False
    repeats = again.effects if _names(again) == _names(late) else late.effects
    return not any(
        len(ours.values) != len(theirs.values)
        or any(True for _ in _changed(ours.values, theirs.values, same.values))
        for ours, theirs, same in zip(run.effects, late.effects, repeats, strict=True)
    )


def what_it_did(run: JobRun, other: JobRun, unsteady: Container[tuple[str, int]] = ()) -> str:
    """Its effects in words, with the values in which they differ from the other run's."""
    if run.waited:
        return "then waited for the request's lock"
    done = []
    for what, times in Counter(_names(run)).items():
        by_position = _differing_values(what, run, other)
        differing = [value for index, value in by_position.items() if (what, index) not in unsteady]
        values = f" with {', '.join(_shown(value) for value in differing[:_SHOWN_COLUMNS])}"
        repeats = f" {times} times" if times > 1 else ""
        done.append(what + repeats + (values if differing else ""))
    if run.error:
        done.append(f"raised {type(run.error).__name__}")
    elif "sent a mail" in _names(other) and "sent a mail" not in _names(run):
        done.append("sent no mail")
    if not (done or other.effects or other.error):
        return "had no effect that racekit can see"
    return ", ".join(done) or "did nothing"


def unsteady_values(late: JobRun, again: JobRun) -> set[tuple[str, int]]:
    """The effects' values that are random, a clock or a fresh id, by position."""
    return {
        (ours.what, index)
        for ours, theirs in zip(late.effects, again.effects, strict=False)
        for index in _changed(ours.values, theirs.values, theirs.values)
    }


def _differing_values(what: str, run: JobRun, other: JobRun) -> dict[int, object]:
    def first(effects: list[Effect]) -> list[object]:
        return next((effect.values for effect in effects if effect.what == what), [])

    ours, theirs = first(run.effects), first(other.effects)
    changed = _changed(ours, theirs, theirs) if len(ours) == len(theirs) else ()
    return {index: ours[index] for index in changed}


def _same_questions(
    early: JobRun, late: JobRun, again: JobRun
) -> Iterator[tuple[Read, Read, Read]]:
    """Pair up the runs' reads. Position will not do: a first run has extra reads to fill caches."""
    lates: defaultdict[str, list[tuple[Read, Read]]] = defaultdict(list)
    repeats: defaultdict[str, deque[Read]] = defaultdict(deque)
    for read in again.reads:
        repeats[read.sql].append(read)
    for read in late.reads:
        if repeats[read.sql]:
            lates[read.sql].append((read, repeats[read.sql].popleft()))
    for before in early.reads:
        for index, (after, repeat) in enumerate(lates[before.sql]):
            if not list(_changed(before.params, after.params, repeat.params)):
                yield before, *lates[before.sql].pop(index)
                break


def _in_order(read: Read) -> list[tuple[object, ...]]:
    """The read's rows, sorted unless the job asked for an order, since an update moves a row."""
    if re.search(r"\bORDER\s+BY\b", read.sql, re.IGNORECASE):
        return read.rows
    return sorted(read.rows, key=lambda row: [repr(_steady(value)) for value in row])


def _steady(value: object) -> object:
    if isinstance(value, datetime.datetime):
        return "a time"
    if isinstance(value, str):
        return _TIMESTAMP.sub("a time", value)
    if isinstance(value, int | float):
        now = time.time()
        if any(now * unit > value > (now - _CLOCK_SPAN) * unit for unit in (1, 1e3, 1e6, 1e9)):
            return "a time"
    return _comparable(value)


def _comparable(value: object) -> object:
    if isinstance(value, memoryview):
        return bytes(value)
    # An object with no equality of its own is new in every run.
    return type(value) if type(value).__eq__ is object.__eq__ and value is not None else value


def _changed(
    old: Sequence[object],
    new: Sequence[object],
    same: Sequence[object],
    steady: Callable[[object], object] = _steady,
) -> Iterator[int]:
    for index, (before, after, repeat) in enumerate(zip(old, new, same, strict=False)):
        # What differs between two runs after the commit is random, a clock or a fresh id.
        if steady(before) != steady(after) == steady(repeat):
            yield index


def _names(run: JobRun) -> list[str]:
    return [effect.what for effect in run.effects]


def _rows(read: Read) -> str:
    table = re.search(r'\b(?:FROM|^UPDATE)\s+["`]?([\w.]+)', read.sql, re.IGNORECASE)
    count = {0: "no row", 1: "one row"}.get(len(read.rows), f"{len(read.rows)} rows")
    return f"found {count}" + (f" in {table[1]}" if table else "")


def _cells(read: Read, row: Sequence[object], indexes: list[int]) -> str:
    # SQLAlchemy labels a column with its table's name.
    table = re.search(r'\bFROM\s+["`]?(\w+)', read.sql, re.IGNORECASE)
    names = [name.removeprefix(f"{table[1]}_") if table else name for name in read.columns]
    return "read " + ", ".join(f"{names[index]}={_shown(row[index])}" for index in indexes)


def _shown(value: object) -> str:
    text = str(value) if isinstance(value, datetime.date | UUID | Decimal) else repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
