"""Which of the project's functions a signal or an ORM event calls."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from racekit.scan.reading.outline import (
    Attribute,
    Constant,
    Expression,
    Invoke,
    Scope,
    called_name,
)
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import Frame, Function, Items, Route, Value, literal

_MODEL_SIGNAL = re.compile(
    r"django\.db\.models\.(signals\.)?((pre|post)_(save|delete)|m2m_changed)"
)
_OWN_SIGNAL = re.compile(r"(django\.dispatch|django\.db\.models\.signals|blinker)\..*[sS]ignal\(\)")

Signal = str | Invoke
"""A library's signal or event by its name, or the project's own by the call that made it."""


class Subscription(NamedTuple):
    signal: Signal
    receiver: Function
    senders: tuple[Scope, ...] | None
    """None for any sender. Empty if the source does not show which."""
    field: str = ""
    """For `m2m_changed`, whose sender is `Model.field.through`."""


def signal_of(value: Value) -> Signal | None:
    if type(value) is not Route:
        return None
    if found := _MODEL_SIGNAL.fullmatch(value.text):
        return found[2]
    if value.calls and _OWN_SIGNAL.fullmatch(value.text):
        return value.calls[-1][0]
    return value.text if "signal" in value.text and not value.calls else None


class Signals:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self.subscriptions = list(dict.fromkeys((*self._decorated(), *self._connected())))
        self._by_signal: dict[Signal, list[Subscription]] = defaultdict(list)
        for each in self.subscriptions:
            self._by_signal[each.signal].append(each)

    def receivers(self, signal: Signal, sender: Scope | None, field: str = "") -> list[Function]:
        """A receiver of every model's saves picks its own, in ways that are not followed."""
        return [
            each.receiver
            for each in self._by_signal.get(signal, ())
            if (sender in (each.senders or ()) and each.field == field)
            or (type(signal) is Invoke and not (sender and each.senders))
        ]

    def _decorated(self) -> Iterator[Subscription]:
        for scope in self._resolver.codebase.scopes():
            for decorator, _ in scope.decorators:
                frame, function = self._resolver.frame_of(scope.parent or scope), Function(scope)
                name, call = (
                    called_name(decorator),
                    decorator if type(decorator) is Invoke else None,
                )
                method = call.callee if call else decorator
                if name == "receiver" and call:
                    signal, sender = call.argument(0, "signal"), call.keyword("sender")
                    yield from self._subscribe(signal, function, sender, frame)
                elif name in ("connect", "connect_via") and type(method) is Attribute:
                    yield from self._subscribe(method.owner, function, None, frame)
                elif name == "listens_for" and call:
                    yield from self._listen(call, function, frame)

    def _connected(self) -> Iterator[Subscription]:
        for outline in self._resolver.codebase.outlines.values():
            for call, scope in outline.wiring:
                if type(call) is not Invoke or call.name not in ("connect", "listen"):
                    continue
                frame = self._resolver.frame_of(scope)
                given = (
                    call.argument(2, "fn")
                    if call.name == "listen"
                    else call.argument(0, "receiver")
                )
                for function in self._resolver.value(given, frame):
                    if type(function) is Function and call.name == "listen":
                        yield from self._listen(call, function, frame)
                    elif type(function) is Function and type(call.callee) is Attribute:
                        sender = call.argument(1, "sender")
                        yield from self._subscribe(call.callee.owner, function, sender, frame)

    def _subscribe(
        self, signals: Expression, receiver: Function, sender: Expression, frame: Frame
    ) -> Iterator[Subscription]:
        field = ""
        match sender:
            case Attribute(owner=Attribute(owner=model, name=relation), name="through"):
                sender, field = model, relation
        is_any = sender in (None, Constant(None))
        senders = None if is_any else tuple(self._resolver.orm.models(sender, frame))
        for value in self._resolver.value(signals, frame):
            for each in value.values if type(value) is Items else (value,):
                if signal := signal_of(each):
                    yield Subscription(signal, receiver, senders, field)

    def _listen(self, call: Invoke, receiver: Function, frame: Frame) -> Iterator[Subscription]:
        if event := literal(self._resolver.value(call.argument(1, "identifier"), frame)):
            yield Subscription(str(event.value), receiver, ())
