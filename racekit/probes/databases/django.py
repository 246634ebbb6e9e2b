"""Django's database layer, on any backend and every alias."""

from __future__ import annotations

import itertools
import sys
import weakref
from asyncio import _get_running_loop
from contextlib import ContextDecorator
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from racekit.probes import callbacks, layers, questions, stream
from racekit.probes.callbacks import CommitHook
from racekit.probes.links import IDLE, OPEN, Link, Status
from racekit.probes.patches import Function, Patches
from racekit.probes.transactions import EXPLICIT, IMPLICIT, Origin

_NO_SAVEPOINT = "atomic block"
_TEST_CASE = Origin(test_case=True)
_DECORATOR = ContextDecorator()(len).__code__
"""The code that enters a block which decorates a function."""
_blocks = itertools.count()


class DjangoLink(Link):
    library = "Django"

    def __init__(self, wrapper: Any) -> None:
        super().__init__(wrapper.vendor)
        self._wrapper = weakref.ref(wrapper)
        self.alias = wrapper.alias
        self.hooks: weakref.WeakSet[CommitHook] = weakref.WeakSet()
        self.manual = False
        """Whether the application ends the transaction itself, with autocommit off."""
        if wrapper.connection is not None:
            layers.own(wrapper.connection, self)

    def status(self) -> Status:
        wrapper = self._wrapper()
        if wrapper is None or wrapper.connection is None or wrapper.closed_in_transaction:
            return IDLE
        if (status := layers.driver_status(wrapper.connection)) is not IDLE:
            return status
        # The driver is idle in an atomic block until the first query.
        is_open = wrapper.in_atomic_block or (self.transaction and not wrapper.autocommit)
        return OPEN if is_open else IDLE

    def begin(self, origin: Origin) -> None:
        if origin.unseen and (wrapper := self._wrapper()) is not None:
            blocks = wrapper.atomic_blocks
            origin = origin._replace(test_case=bool(blocks) and blocks[0]._from_testcase)
            self.manual = not (wrapper.in_atomic_block and wrapper.commit_on_exit)
        else:
            # Inside a block, a transaction begins anew only after MySQL has ended one by itself.
            self.manual = origin is IMPLICIT and not self.blocks
        Link.begin(self, origin)

    def is_unmoved(self) -> bool:
        return layers.driver_status(self.dbapi_connection()) in (Status.OPEN, Status.ABORTED)

    def ask_before(self, wrapper: Any, sql: str) -> None:
        with wrapper.wrap_database_errors:
            questions.ask_before(self, sql)

    def dbapi_connection(self) -> Any:
        return getattr(self._wrapper(), "connection", None)

    def dbapi_cursor(self) -> Any:
        return self._wrapper().create_cursor()  # type: ignore[union-attr]

    def begin_if_manual(self, wrapper: Any) -> None:
        """With autocommit off, any statement or block is part of a transaction."""
        manual = not wrapper.autocommit and wrapper.connection is not None
        if manual and not self.open_transaction():
            self.begin(IMPLICIT)


def link_of(wrapper: Any) -> DjangoLink:
    try:
        # Test runners copy wrappers, and a copy is another connection.
        if wrapper._racekit_link._wrapper() is wrapper:
            return wrapper._racekit_link  # type: ignore[no-any-return]
    except AttributeError:
        pass
    link = wrapper._racekit_link = DjangoLink(wrapper)
    return link


def attach(patches: Patches) -> None:
    patches.wrap(BaseDatabaseWrapper, "connect", _own_connection)
    patches.wrap(BaseDatabaseWrapper, "close", _disown_connection)
    patches.wrap(CursorWrapper, "_execute", _observe_query)
    patches.wrap(CursorWrapper, "_executemany", _observe_query)
    patches.wrap(BaseDatabaseWrapper, "commit", lambda original: _observe_end(original, "COMMIT"))
    patches.wrap(
        BaseDatabaseWrapper, "rollback", lambda original: _observe_end(original, "ROLLBACK")
    )
    patches.wrap(transaction.Atomic, "__enter__", _observe_enter)
    patches.wrap(transaction.Atomic, "__exit__", _observe_exit)
    patches.wrap(BaseDatabaseWrapper, "on_commit", _observe_hook)
    patches.wrap(BaseDatabaseWrapper, "run_and_clear_commit_hooks", _observe_hooks_running)


def _own_connection(original: Function) -> Function:
    def connect(wrapper: Any) -> Any:
        token = layers.connecting.set(True)
        try:
            return original(wrapper)
        finally:
            layers.connecting.reset(token)
            if wrapper.connection is not None:
                layers.own(wrapper.connection, link_of(wrapper))

    return connect


def _disown_connection(original: Function) -> Function:
    def close(wrapper: Any) -> Any:
        link = link_of(wrapper)
        questions.ask_before_closing(link)
        # Beforehand, since a pool may at once lend it to another thread.
        layers.disown(wrapper.connection, link)
        result = original(wrapper)
        if link.transaction and link.transaction.awaited:
            link.open_transaction()
        if not link.blocks:
            link.run_callbacks()
        return result

    return close


def _observe_query(original: Function) -> Function:
    def execute(cursor: Any, sql: Any, params: Any, *context: Any) -> Any:
        link = link_of(cursor.db)
        if link.running:
            return original(cursor, sql, params, *context)
        text = sql if isinstance(sql, str) else ""
        if link.transaction is None:
            link.begin_if_manual(cursor.db)
        elif link.transaction.awaited:
            link.ask_before(cursor.db, text)
        statement, rows = link.before(text, params, cursor.cursor), -1
        try:
            result = original(cursor, sql, params, *context)
            if statement.commands.only_writes:
                rows = layers.rows_changed(cursor.cursor, link.dialect)
            return result
        except BaseException as error:
            statement.error = error
            raise
        finally:
            link.after(statement, rows)

    return execute


def _observe_end(original: Function, sql: str) -> Function:
    def end(wrapper: Any) -> Any:
        link = link_of(wrapper)
        # Inside a block, Django is about to refuse.
        if wrapper.in_atomic_block or not (link.transaction or link.open_transaction()):
            return original(wrapper)
        try:
            if link.transaction and link.transaction.awaited:
                link.ask_before(wrapper, sql)
            return link.report(sql, original, wrapper)
        finally:
            # After an atomic block, callbacks wait until Django has turned autocommit on again.
            if link.manual:
                link.run_callbacks()

    return end


def _observe_enter(original: Function) -> Function:
    def enter(atomic: Any) -> Any:
        wrapper = _wrapper_for(atomic)
        link, unnamed = link_of(wrapper), None
        link.next_origin = origin = _origin(atomic)
        try:
            if not (link.transaction or wrapper.autocommit):
                link.begin_if_manual(wrapper)
            if not ((link.transaction or wrapper.in_atomic_block) and link.open_transaction()):
                result = link.report("BEGIN", original, atomic)
            else:
                result = original(atomic)
                if wrapper.savepoint_ids and wrapper.savepoint_ids[-1] is None:
                    unnamed = f"{_NO_SAVEPOINT} {next(_blocks)}"
                    link.savepoint(unnamed, origin._replace(on_server=False))
        finally:
            link.next_origin = EXPLICIT
        link.blocks.append(unnamed)
        return result

    return enter


def _observe_exit(original: Function) -> Function:
    def exit_(atomic: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        wrapper = _wrapper_for(atomic)
        link = link_of(wrapper)
        if link.blocks and (unnamed := link.blocks.pop()):
            if exc_type is not None or wrapper.needs_rollback:
                link.rollback_to(unnamed)
            link.release(unnamed)
        try:
            return original(atomic, exc_type, exc_value, traceback)
        finally:
            if link.transaction and link.transaction.awaited:
                link.open_transaction()
            if link.ready:
                link.run_callbacks()

    return exit_


def _wrapper_for(atomic: Any) -> Any:
    """`get_connection` costs as much as all else that a block does here.

    Outside an event loop it ends in a plain thread-local, so look there first.
    """
    storage = getattr(connections._connections, "_storage", None)
    found = (
        None if _get_running_loop() else getattr(storage, atomic.using or DEFAULT_DB_ALIAS, None)
    )
    return found or transaction.get_connection(atomic.using)


def _origin(atomic: Any) -> Origin:
    caller = sys._getframe(2)
    if caller.f_code is _DECORATOR:
        decorated = caller.f_locals.get("func")
        return Origin(name=getattr(atomic, "_racekit_setting", None), decorated=decorated)
    return _TEST_CASE if atomic._from_testcase else EXPLICIT


def _observe_hook(original: Function) -> Function:
    def on_commit(wrapper: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        hook = CommitHook(func, link_of(wrapper), ran=not wrapper.in_atomic_block)
        hook.robust = bool(args[0] if args else kwargs.get("robust"))
        link_of(wrapper).hooks.add(hook)
        for listener in stream.listeners:
            listener.on_commit_hook(hook)
        return original(wrapper, func, *args, **kwargs)

    return on_commit


def _observe_hooks_running(original: Function) -> Function:
    def run_and_clear_commit_hooks(wrapper: Any) -> Any:
        link = link_of(wrapper)
        if not (wrapper.run_on_commit or link.ready):
            return original(wrapper)
        # Django pops each callback from this list just before it calls it.
        hooks, waiting = list(link.hooks), wrapper.run_on_commit
        for hook in hooks:
            hook.ran = True
        link.hooks.clear()
        try:
            with callbacks.releasing():
                return original(wrapper)
        except Exception as error:
            left = {id(callback) for _, callback, *_ in waiting}
            for hook in hooks:
                if id(hook.callback) in left:
                    hook.ran, hook.dropped_by = False, type(error).__name__
            raise
        finally:
            link.run_callbacks()

    return run_and_clear_commit_hooks
