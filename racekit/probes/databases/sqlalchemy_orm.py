"""SQLAlchemy's Session, which AsyncSession also runs on.

A session is a link of its own, above those of its connections: it has a transaction before it
has a connection, holds changes that are not yet SQL, and is the only one to see the application's
commit when a test has joined it to an outer transaction.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.engine import Connection, RootTransaction
from sqlalchemy.orm import InstanceState, Session, SessionTransactionOrigin

from racekit.probes import context, stream
from racekit.probes.databases import sqlalchemy_core as core
from racekit.probes.links import Link, Status
from racekit.probes.patches import Function, Patches
from racekit.probes.transactions import EXPLICIT, IMPLICIT, Origin, Outcome, Transaction


class SessionLink(Link):
    library = "SQLAlchemy"
    physical = False

    def __init__(self, session: Any) -> None:
        super().__init__()
        self._session = weakref.ref(session)
        self.connections: dict[Link, Transaction | None] = {}
        """Each connection that it uses, and the transaction that it found or began there."""
        self.settled: Any = None
        """The session's transaction whose outcome is known, though it is not yet closed."""

    def status(self) -> Status:
        session = self._session()
        root = None if session is None else session.get_transaction()
        return Status.IDLE if root is None or root is self.settled else Status.OPEN

    def links_below(self) -> list[Link]:
        session = self._session()
        binds = [] if session is None else [session.bind]
        bound = [core.link_of(bind) for bind in binds if isinstance(bind, Connection)]
        return list({*bound, *self.connections})

    def run_callbacks(self) -> None:
        core.run_outside_block(self._session(), self.ready)

    def ended_below(self, transaction: Transaction) -> None:
        below: Any = transaction.link
        own, outcome = self.transaction, transaction.outcome
        if own is None or outcome is None:
            return
        if below.ending:
            self.connections[below] = transaction
            if outcome is Outcome.UNKNOWN:
                own.receipt = transaction.receipt
                self.settled = self._session().get_transaction()  # type: ignore[union-attr]
                self.end(outcome)
            return
        # The session knows nothing of this end: it was a COMMIT in the application's SQL, or
        # MySQL's own commit or rollback. What the session does next is a new transaction.
        self.connections[below] = None
        others = [link.transaction for link in self.connections if link.transaction]
        if not any(other.has_written for other in others):
            self.end(outcome)
            self.begin(own.root.origin._replace(unseen=False))

    def note_unflushed(self) -> None:
        """Changes that a rollback or a close is about to discard count as its writes."""
        transaction = self.transaction
        if transaction and transaction.awaited and not transaction.level.changed:
            transaction.level.changed = bool(self.unflushed())

    def begin(self, origin: Origin) -> None:
        super().begin(origin)
        session = self._session()
        if origin.unseen and session is not None:
            root = session.get_transaction()
            for connection, *_ in set(root._connections.values()):
                core.link_of(connection).open_transaction()
                _on_connection(session, root, connection)

    def unflushed(self) -> list[tuple[str, str]]:
        if (session := self._session()) is None:
            return []
        changed = [item for item in session.dirty if session.is_modified(item)]
        groups = {"new": session.new, "changed": changed, "deleted": session.deleted}
        return [
            (_table(inspect(item)), f"a {adjective} {type(item).__name__}")
            for adjective, items in groups.items()
            for item in items
        ]

    @property
    def commit_replaced(self) -> bool:
        session = self._session()
        return session is not None and (
            "commit" in vars(session)
            or not hasattr(type(session).commit, "__code__")
            or "commit" not in type(session).commit.__code__.co_names
        )


def link_of(session: Any) -> SessionLink:
    try:
        return session._racekit_link  # type: ignore[no-any-return]
    except AttributeError:
        link = session._racekit_link = SessionLink(session)
        return link


def attach(patches: Patches) -> None:
    listeners: dict[str, Function] = {
        "after_transaction_create": _on_create,
        "after_begin": _on_connection,
        "after_commit": _on_commit,
        "after_rollback": _on_rollback,
        "after_transaction_end": _on_end,
        "transient_to_pending": _on_staged,
    }
    for name, listener in listeners.items():
        # Ahead of the application's listeners, which may enqueue.
        core.listen(patches, Session, name, listener, insert=True)
    patches.wrap(InstanceState, "_modified_event", _observe_change)
    patches.wrap(Session, "_delete_impl", _observe_delete)
    patches.wrap(Session, "_close_impl", _observe_close)
    patches.wrap(Session, "__enter__", _observe_enter)


def attach_to_async(patches: Patches) -> None:
    """The async classes run on the others, but have `async with` blocks of their own."""
    asynchronous = sys.modules["sqlalchemy.ext.asyncio"]

    def entering(note: Callable[[Any], None]) -> Callable[[Function], Function]:
        def decorate(original: Function) -> Function:
            async def enter(shell: Any) -> Any:
                result = await original(shell)
                note(shell)
                return result

            return enter

        return decorate

    for cls, note in (
        (asynchronous.AsyncSession, lambda shell: link_of(shell.sync_session).expect_transaction()),
        (asynchronous.AsyncConnection, lambda shell: core.entered(shell.sync_connection)),
    ):
        patches.wrap(cls, "__aenter__", entering(note))


def _observe_enter(original: Function) -> Function:
    def enter(session: Any) -> Any:
        link_of(session).expect_transaction()
        return original(session)

    return enter


def _observe_close(original: Function) -> Function:
    def close(session: Any, *args: Any, **kwargs: Any) -> Any:
        (link := link_of(session)).note_unflushed()
        try:
            return original(session, *args, **kwargs)
        finally:
            link.closing()
            link.run_callbacks()

    return close


def _savepoint(transaction: Any) -> str:
    return f"session {id(transaction)}"


def _on_create(session: Any, transaction: Any) -> None:
    link = link_of(session)
    if transaction.nested:
        link.open_transaction()
        link.savepoint(_savepoint(transaction), EXPLICIT)
    elif transaction.parent is None:
        link.end(Outcome.ROLLED_BACK)
        link.begin(EXPLICIT if transaction.origin is SessionTransactionOrigin.BEGIN else IMPLICIT)


def _on_connection(session: Any, transaction: Any, connection: Any) -> None:
    if transaction.nested:
        return
    link, below = link_of(session), core.link_of(connection)
    _, begun, will_commit, _ = transaction._connections[connection]
    below.session = link
    below.subordinate = will_commit and isinstance(begun, RootTransaction)
    below.joined |= not below.subordinate
    link.connections[below] = below.transaction


def _on_commit(session: Any) -> None:
    link = link_of(session)
    link.settled = nested = session.get_nested_transaction()
    # A listener that restarts each savepoint leaves one behind even as the root commits.
    if nested and nested._state.name == "COMMITTED":
        link.release(_savepoint(nested))
        return
    link.settled = session.get_transaction()
    # The event fires even when the server answered COMMIT by rolling back.
    refused = any(below and below.root.rolled_back for below in link.connections.values())
    link.end(Outcome.ROLLED_BACK if refused else Outcome.COMMITTED)


def _on_rollback(session: Any) -> None:
    link = link_of(session)
    link.settled = session.get_nested_transaction() or session.get_transaction()
    link.note_unflushed()
    _undo(link, link.settled)


def _undo(link: SessionLink, transaction: Any) -> None:
    if transaction is not None and transaction.nested:
        link.rollback_to(_savepoint(transaction))
        link.release(_savepoint(transaction))
    else:
        link.end(Outcome.ROLLED_BACK)


def _on_end(session: Any, transaction: Any) -> None:
    link = link_of(session)
    if transaction is link.settled:
        link.settled = None
    elif transaction.nested or transaction.parent is None:
        _undo(link, transaction)
    if transaction.parent is None:
        for below in link.connections:
            if below.session is link:
                below.session = None
        link.connections.clear()
        link.run_callbacks()


def _on_staged(session: Any, instance: Any) -> None:
    _stage(session, inspect(instance))


def _observe_change(original: Function) -> Function:
    def modified_event(state: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(state, *args, **kwargs)
        if state.session_id and (session := state.session) is not None and not session._flushing:
            _stage(session, state)
        return result

    return modified_event


def _observe_delete(original: Function) -> Function:
    def delete(session: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(session, state, *args, **kwargs)
        _stage(session, state)
        return result

    return delete


def _stage(session: Any, state: Any) -> None:
    link = link_of(session)
    if transaction := link.open_transaction():
        context.claim(transaction)
        transaction.maybe_written = True
        for listener in stream.listeners:
            listener.on_staged(link, _table(state))


def _table(state: Any) -> str:
    return str(getattr(state.mapper.local_table, "name", state.class_.__name__))
