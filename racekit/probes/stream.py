"""The one stream that probes speak into. Listeners are called on the application's thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from racekit.events import EventKind

if TYPE_CHECKING:
    from racekit.probes.callbacks import CommitHook
    from racekit.probes.context import Loan, Work
    from racekit.probes.links import Link, Statement
    from racekit.probes.publications import Publication
    from racekit.probes.transactions import Level
    from racekit.probes.units import Unit


class Listener:
    """Hears the events whose methods it overrides. The others cost it nothing."""

    def before_statement(self, statement: Statement) -> None:
        """The statement is about to be sent. A listener may block here, or raise."""

    def after_statement(self, statement: Statement) -> None:
        """The statement has returned or failed. Its events follow."""

    def on_write(self, statement: Statement, table: str | None) -> None:
        """The statement changed rows of `table`, or of tables that its text does not name."""

    def on_open(self, level: Level) -> None:
        """A transaction or savepoint began. `on_boundary` follows."""

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        """A transaction or savepoint began or ended. `link.transaction` is still set."""

    def on_staged(self, link: Link, table: str) -> None:
        """An ORM session was given a change, which it will write later."""

    def before_publish(self, publication: Publication) -> None:
        """A job is about to be handed to its queue."""

    def before_part(self, whole: Publication, part: Publication) -> None:
        """An enqueue call, such as a project's own, is about to hand a job to another library."""

    def after_publish(self, publication: Publication) -> None:
        """The queue has taken the job, or raised."""

    def on_start(self, unit: Unit) -> None:
        """A request or a job began."""

    def on_finish(self, unit: Unit) -> None:
        """A request or a job ended."""

    def on_handover(self, loan: Loan, work: Work) -> None:
        """A thread, a pool, a greenlet or a task is about to be given work."""

    def on_commit_hook(self, hook: CommitHook) -> None:
        """A callback was registered to run after a commit."""

    def on_postponed(self) -> None:
        """The running code asked for a job that another call will publish."""

    def on_exit(self, what: str, category: str | None) -> None:
        """Something is leaving the process, and is no publication. `watch` may take `category`."""

    def on_mocked_deferral(self, publication: Publication) -> None:
        """A mock took a job that the real call would have held until the commit."""

    def on_blind_spot(self, what: str) -> None:
        """A probe met something that it cannot observe."""


def postponed() -> None:
    for listener in listeners:
        listener.on_postponed()


def leaving(what: str, category: str | None = None) -> None:
    for listener in listeners:
        listener.on_exit(what, category)


def blind_spot(what: str) -> None:
    for listener in listeners:
        listener.on_blind_spot(what)


# Replaced, never changed, so that other threads can loop over it without a lock.
listeners: tuple[Listener, ...] = ()
# Each statement would call these, so only the listeners that override them are kept.
hears_statements = False
on_write: tuple[Callable[[Statement, str | None], None], ...] = ()
on_open: tuple[Callable[[Level], None], ...] = ()
on_boundary: tuple[Callable[[EventKind, Link, str | None], None], ...] = ()
on_handover: tuple[Callable[[Loan, Work], None], ...] = ()
_subscriptions: list[Listener] = []
_lock = threading.RLock()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Blocks may overlap, and a listener that is in several still hears each event once."""
    with _lock:
        _subscriptions.append(listener)
        _publish_subscriptions()
    try:
        yield
    finally:
        with _lock:
            _subscriptions.remove(listener)
            _publish_subscriptions()


def _publish_subscriptions() -> None:
    global listeners, hears_statements, on_write, on_open, on_boundary, on_handover
    listeners = tuple(dict.fromkeys(_subscriptions))
    hears_statements = any(
        map(_overrides_of, [Listener.before_statement, Listener.after_statement])
    )
    on_write = _overrides_of(Listener.on_write)
    on_open = _overrides_of(Listener.on_open)
    on_boundary = _overrides_of(Listener.on_boundary)
    on_handover = _overrides_of(Listener.on_handover)


def _overrides_of(default: Callable[..., None]) -> tuple[Any, ...]:
    methods = (getattr(listener, default.__name__) for listener in listeners)
    return tuple(method for method in methods if method.__func__ is not default)
