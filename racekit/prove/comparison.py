"""Says how two runs of a job differ, leaving out what differs between any two runs."""

from __future__ import annotations

import datetime
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence

from racekit.prove.job_runs import Effect, JobRun, Read

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[.\d]*")
_SHOWN_COLUMNS = 3


def read_difference(early: JobRun, late: JobRun, again: JobRun) -> tuple[str, str] | None:
    """What the first differing read gave before the commit, and after. `again` repeats `late`."""
    for before, after, repeat in zip(early.reads, late.reads, again.reads, strict=False):
        if not before.sql == after.sql == repeat.sql:
            return None
        if len(before.rows) != len(after.rows) == len(repeat.rows):
            return _rows(before), _rows(after)
        for old, new, same in zip(before.rows, after.rows, repeat.rows, strict=False):
            if changed := list(_changed(old, new, same))[:_SHOWN_COLUMNS]:
                return _cells(before, old, changed), _cells(after, new, changed)
    return None


def same_effects(run: JobRun, late: JobRun, again: JobRun) -> bool:
    if type(run.error) is not type(late.error) or _names(run) != _names(late):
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
        values = f" with {', '.join(f'{value!r:.40}' for value in differing[:_SHOWN_COLUMNS])}"
        done.append(what + f" {times} times" * (times > 1) + values * bool(differing))
    if run.error:
        done.append(f"raised {type(run.error).__name__}")
    elif "sent a mail" in _names(other) and "sent a mail" not in _names(run):
        done.append("sent no mail")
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


def _changed(old: Sequence[object], new: Sequence[object], same: Sequence[object]) -> Iterator[int]:
    for index, (before, after, repeat) in enumerate(zip(old, new, same, strict=False)):
        # What differs between two runs after the commit is random, a clock or a fresh id.
        if _steady(before) != _steady(after) == _steady(repeat):
            yield index


def _steady(value: object) -> object:
    if isinstance(value, datetime.datetime):
        return "a time"
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, str):
        return _TIMESTAMP.sub("a time", value)
    # An object with no equality of its own is new in every run.
    return type(value) if type(value).__eq__ is object.__eq__ and value is not None else value


def _names(run: JobRun) -> list[str]:
    return [effect.what for effect in run.effects]


def _rows(read: Read) -> str:
    table = re.search(r'\bFROM\s+"?([\w.]+)', read.sql, re.IGNORECASE)
    count = {0: "no row", 1: "one row"}.get(len(read.rows), f"{len(read.rows)} rows")
    return f"found {count}" + (f" in {table[1]}" if table else "")


def _cells(read: Read, row: Sequence[object], indexes: list[int]) -> str:
    # SQLAlchemy labels a column with its table's name.
    table = re.search(r'\bFROM\s+"?(\w+)', read.sql, re.IGNORECASE)
    names = [name.removeprefix(f"{table[1]}_") if table else name for name in read.columns]
    return "read " + ", ".join(f"{names[index]}={row[index]!r:.40}" for index in indexes)
