"""Sums up each function of a project once for each kind of call, and keeps what that brings out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from racekit.rule.settings import Settings
from racekit.scan.flow.openers import Openers, Wrapping
from racekit.scan.flow.publishers import Publishers
from racekit.scan.flow.signals import Signals
from racekit.scan.flow.state import Exposure, Race, Summary
from racekit.scan.flow.walk import Walk
from racekit.scan.flow.writes import Writes
from racekit.scan.reading.outline import Constant, Invoke, Scope
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import (
    OPEN_CALL,
    Arguments,
    Class,
    Frame,
    Function,
    Instance,
    Items,
    Route,
    Special,
    Value,
)
from racekit.scan.results import Call

# Python's own stack holds this many summaries in the making. Deeper ones start on a fresh stack.
_DEEPEST = 25
_MOST_ROUNDS = 6


class _TooDeep(Exception):
    def __init__(self, frame: Frame) -> None:
        self.frame = frame


class Program:
    def __init__(self, resolver: Resolver, settings: Settings) -> None:
        self.resolver = resolver
        self.publishers = Publishers(resolver, settings, self._defers)
        self.openers = Openers(resolver, self.summary)
        self.signals, self.writes = Signals(resolver), Writes(resolver)
        self.has_aliases = any(
            type(call) is Invoke
            and call.name in ("atomic", "on_commit")
            and (call.keyword("using") or len(call.arguments) > (call.name == "on_commit"))
            for outline in resolver.codebase.outlines.values()
            for call, _ in outline.wiring
        )
        """Otherwise a deferred job is safe wherever it is, and need not be followed."""
        self.exposures: list[Exposure] = []
        self.races: list[Race] = []
        self.enqueues: set[Call] = set()
        self.calls_to: dict[Scope, set[Call]] = defaultdict(set)
        self.limits: dict[str, str] = {}
        """By file, the limit that was passed there."""
        self._summaries: dict[Frame, Summary] = {}
        self._wrappings: dict[Scope, Wrapping] = {}
        self._under_way: set[Frame] = set()
        self._stack: list[Frame] = []
        self._assumed: dict[Frame, Summary] = {}
        """What a function that leads back to itself is taken to do there."""
        self._relied_on_by: dict[Frame, set[Frame]] = defaultdict(set)
        """For such a function, and each whose summary rests on it, the callers that used it."""
        self._provisional: set[Frame] = set()

    def read_all(self) -> None:
        """A cycle of calls is read again, with what the last round found, until nothing changes."""
        scopes = (scope for scope in self.resolver.codebase.scopes() if not scope.is_class)
        frames = [self.resolver.frame_of(scope) for scope in scopes]
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            for frame in frames:
                self.summary(frame)
            changed = {
                frame: found
                for frame, assumed in self._assumed.items()
                if (found := self._summaries.get(frame)) and _gist(found) - _gist(assumed)
            }
            if not (changed and rounds_left):
                break
            self._assumed |= changed
            self._forget_callers_of(changed)
        for frame in changed:
            self.limits[frame.scope.file] = "its functions call each other in too long a cycle"

    def _forget_callers_of(self, frames: Iterable[Frame]) -> None:
        waiting = list(frames)
        while waiting:
            for caller in self._relied_on_by.pop(waiting.pop(), ()):
                self._summaries.pop(caller, None)
                waiting.append(caller)

    def summary(self, frame: Frame) -> Summary:
        found = self._summaries.get(frame)
        is_assumed = found is None and frame in self._under_way
        if is_assumed:
            found = self._assumed.setdefault(frame, Summary())
        if found is None:
            if len(self._stack) >= _DEEPEST:
                raise _TooDeep(frame)
            found = self._read(frame) if self._stack else self._read_deepest_first(frame)
        if self._stack and (is_assumed or frame in self._provisional):
            self._provisional.add(self._stack[-1])
            self._relied_on_by[frame].add(self._stack[-1])
        return found

    def _read_deepest_first(self, frame: Frame) -> Summary:
        waiting = [frame]
        while waiting:
            try:
                self._read(waiting[-1])
                waiting.pop()
            except _TooDeep as deeper:
                self._under_way.add(waiting[-1])
                waiting.append(deeper.frame)
            except RecursionError:
                self.limits[waiting[-1].scope.file] = (
                    "it is nested more deeply than the scan follows"
                )
                self._summaries[waiting.pop()] = Summary()
        return self._summaries[frame]

    def _read(self, frame: Frame) -> Summary:
        self._under_way.add(frame)
        self._stack.append(frame)
        try:
            summary = self._summaries[frame] = Walk(self, frame).run()
        finally:
            self._under_way.discard(self._stack.pop())
        if frame.scope.is_function:
            # They take much memory, and are seldom needed again.
            frame.variables.clear()
        return summary

    def wrapping(self, scope: Scope) -> Wrapping:
        if scope not in self._wrappings:
            self._wrappings[scope] = self.openers.around(scope)
        return self._wrappings[scope]

    def of_call(
        self, function: Function, arguments: Arguments, *, reacts_to_a_write: bool = False
    ) -> Summary:
        """Most functions do nothing of interest whatever they are given, and are read only once."""
        if function.outer is None and function.given is None:
            frame = self.resolver.frame_of(function.scope)
            general = self.summary(frame)
            if general.is_inert and frame not in self._under_way:
                given = (*arguments.positional, *(values for _, values in arguments.keywords))
                if not any(self._may_matter(v, general) for values in given for v in values):
                    return general
        return self.summary(
            self.resolver.enter(function, arguments, reacts_to_a_write=reacts_to_a_write)
        )

    def _may_matter(self, value: Value, callee: Summary) -> bool:
        if type(value) is Function:
            return bool(value.outer or value.given) or not self.of_call(value, OPEN_CALL).is_inert
        if type(value) is Items:
            return any(self._may_matter(each, callee) for each in value.values)
        if type(value) is Instance or type(value) is Class:
            names = callee.calls_by_name
            return bool(names) and not names.isdisjoint(self.resolver.classes.members(value.scope))
        if type(value) is Constant:
            return "getattr" in callee.calls_by_name and self.resolver.names_a_method(value)
        return value is Special.PLACEHOLDER or (type(value) is Route and bool(value.calls))

    def is_callable(self, value: Value) -> bool:
        if type(value) is Route:
            return self.publishers.enqueues(value)
        return type(value) is Function or value is Special.PLACEHOLDER

    def _defers(self, function: Function) -> bool:
        return self.of_call(function, OPEN_CALL).defers


def _gist(summary: Summary) -> set[object]:
    return {*summary.state.sent, *(write.kind for write in summary.state.writes)}
