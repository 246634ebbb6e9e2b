"""Sums up each function of a project once for each kind of call, and keeps what that brings out."""

from __future__ import annotations

from collections import defaultdict

from racekit.rule.settings import Settings
from racekit.scan.flow.openers import Openers, Wrapping
from racekit.scan.flow.publishers import Publishers
from racekit.scan.flow.signals import Signals
from racekit.scan.flow.state import Exposure, Race, Summary
from racekit.scan.flow.walk import Walk
from racekit.scan.flow.writes import Writes
from racekit.scan.reading.outline import Invoke, Scope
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
        self._depth = 0
        self._assumed: dict[Frame, Summary] = {}
        """What a function that leads back to itself is taken to do there."""
        self._provisional: dict[Frame, None] = {}
        """The summaries that rest on such an assumption."""
        self._assumptions_made = 0
        self._assumed_of: set[Frame] = set()

    def read_all(self) -> None:
        """A cycle of calls is read again, with what the last round found, until nothing changes."""
        frames = [
            self.resolver.frame_of(s) for s in self.resolver.codebase.scopes() if not s.is_class
        ]
        for _ in range(_MOST_ROUNDS):
            for frame in frames:
                self.summary(frame)
            changed = [
                frame
                for frame in self._assumed_of
                if _gist(self._summaries.get(frame, Summary()))
                - _gist(self._assumed.get(frame, Summary()))
            ]
            if not changed:
                return
            self._assumed |= {frame: self._summaries[frame] for frame in changed}
            last_round = {frame: self._summaries.pop(frame) for frame in self._provisional}
            self._provisional = {}
        self._summaries |= last_round
        for frame in changed:
            self.limits[frame.scope.file] = "its functions call each other in too long a cycle"

    def summary(self, frame: Frame) -> Summary:
        if (known := self._summaries.get(frame)) is not None:
            self._assumptions_made += frame in self._provisional
            return known
        if frame in self._under_way:
            self._assumptions_made += 1
            self._assumed_of.add(frame)
            return self._assumed.get(frame, Summary())
        if self._depth >= _DEEPEST:
            raise _TooDeep(frame)
        return self._read(frame) if self._depth else self._read_deepest_first(frame)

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
        assumptions = self._assumptions_made
        self._under_way.add(frame)
        self._depth += 1
        try:
            summary = self._summaries[frame] = Walk(self, frame).run()
        finally:
            self._depth -= 1
            self._under_way.discard(frame)
        if self._assumptions_made > assumptions:
            self._provisional[frame] = None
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
        return value is Special.PLACEHOLDER or (type(value) is Route and bool(value.calls))

    def is_callable(self, value: Value) -> bool:
        if type(value) is Route:
            return self.publishers.enqueues(value)
        return type(value) is Function or value is Special.PLACEHOLDER

    def _defers(self, function: Function) -> bool:
        return self.of_call(function, OPEN_CALL).defers


def _gist(summary: Summary) -> set[object]:
    return {*summary.state.sent, *(write.kind for write in summary.state.writes)}
