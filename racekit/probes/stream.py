"""The one stream that probes speak into. Listeners are called on the application's thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from racekit.events import EventKind

if TYPE_CHECKING:
    from racekit.probes.links import Link, Statement


class Listener:
    def before_statement(self, statement: Statement) -> None:
        """The statement is about to be sent. A listener may block here, or raise."""

    def after_statement(self, statement: Statement) -> None:
        """The statement has returned or failed. Its events follow."""

    def on_database_event(self, kind: EventKind, link: Link, name: str | None) -> None:
        """`name` is the savepoint, or the table of a write. `link.transaction` is still set."""


# Replaced, never changed, so that other threads can loop over it without a lock.
listeners: tuple[Listener, ...] = ()
_subscriptions: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Blocks may overlap, and a listener that is in several still hears each event once."""
    global listeners
    _subscriptions.append(listener)
    listeners = tuple(dict.fromkeys(_subscriptions))
    try:
        yield
    finally:
        _subscriptions.remove(listener)
        listeners = tuple(dict.fromkeys(_subscriptions))
