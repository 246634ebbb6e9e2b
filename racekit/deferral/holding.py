"""A call that waits for transactions, and the rule for when it runs.

The call is dropped only if a write that it waited for is known to have rolled back. Otherwise it
runs once all of its transactions have ended. A transaction that has not written stops holding it
sooner: when another of them commits a write, or when the request, job or process ends. Where
racekit cannot tell what happened, the call runs, and a line is logged.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple

from racekit.probes import callbacks, context, questions, units
from racekit.probes.links import Link
from racekit.probes.transactions import Level, Outcome, Transaction

FORGOTTEN_AFTER = 30
"""Seconds after which a transaction that a read began, and that has not written, is taken to
have been left open by mistake. A daemon's loop has no request or job whose end would say so."""

_held: dict[HeldCall, bool] = {}
"""Oldest first. Whoever pops a call from here runs it, so two threads cannot both do so."""
_next_sweep = 0.0
_exit_is_watched = False
_is_exiting = False


class Wait(NamedTuple):
    """One transaction that a call waits for."""

    level: Level
    """The level in which the call was made."""
    block: Level | None = None
    """Under a test's wrapper: the application's outermost block, whose end counts as the commit."""
    loan: context.Loan | None = None
    """Set if the transaction is that of the code that started this thread or greenlet."""

    @property
    def transaction(self) -> Transaction:
        return self.level.transaction

    @property
    def outer(self) -> Level:
        return self.block or self.transaction.root

    @property
    def outcome(self) -> Outcome | None:
        """None while it is open, and while the server is being asked what became of it."""
        if not self.outer.closed:
            return None
        if self.block:
            return Outcome.ROLLED_BACK if self.block.rolled_back else Outcome.COMMITTED
        outcome, receipt = self.transaction.outcome, self.transaction.receipt
        return receipt.outcome if outcome is Outcome.UNKNOWN and receipt else outcome

    def lost_a_write(self) -> bool | None:
        """Whether a rollback has undone a write around the call. None if nobody can say."""
        chain, outcome = self.level.chain(), self.outcome
        undone = [level.wrote for level in chain[chain.index(self.outer) :] if level.rolled_back]
        if outcome is Outcome.ROLLED_BACK:
            undone.append(self.outer.wrote)
        elif outcome is Outcome.UNKNOWN and self.outer.wrote is not False:
            undone.append(None)
        return _any(undone)

    def holds_a_write(self) -> bool | None:
        """For an open transaction: whether it has written. None if nobody has said."""
        chain = self.transaction.level.chain()
        wrote = _any([level.wrote for level in chain[chain.index(self.outer) :]])
        return wrote or bool(self.transaction.link.unflushed()) or wrote

    def committed_a_write(self) -> bool:
        return self.outcome in (Outcome.COMMITTED, Outcome.UNKNOWN) and self.outer.wrote is True


class HeldCall:
    """A callback that is waiting for transactions to end."""

    def __init__(self, callback: Callable[[], object], waits: list[Wait], name: str) -> None:
        self.waits, self._callback, self._name = waits, callback, name
        self._since = time.monotonic()
        self._work_is_over = _is_exiting
        """Whether the request, job or process that made the call has ended."""
        # A thread that a request started learns of that request through its loan.
        self._unit = units.entered() or next((wait.loan.unit for wait in waits if wait.loan), None)

    def hold(self) -> None:
        _sweep(self._since)
        _watch_exit()
        _held[self] = True
        if self._unit and not self._unit.finished:
            self._unit.on_finish[self] = self._on_unit_finished
        for wait in self.waits:
            link = wait.transaction.link
            link.prepare_callbacks()
            wait.transaction.awaited += 1
            wait.outer.on_close[self] = partial(self._queue_on, link)
        # Another thread may have ended one of them in the meantime.
        if _is_exiting or any(wait.outer.closed for wait in self.waits):
            callbacks.run_all(deque([self._settle]))

    @property
    def is_alive(self) -> bool:
        """Whether it has yet to run, and still may."""
        return self in _held and not self._is_doomed()

    def _queue_on(self, link: Link) -> None:
        # A probe runs `ready` as soon as the application could use the connection or session.
        speaker = link.session if link.subordinate and link.session else link
        speaker.ready.append(self._settle)

    def _settle(self) -> object:
        """Run the call, drop it, or leave it waiting. Returns what the call returned."""
        if self not in _held:
            return None
        if self._is_doomed():
            self.forget()
            return None
        for wait in self.waits:
            if wait.outer.closed and wait.outcome is None and wait.transaction.receipt:
                if _is_exiting:
                    wait.transaction.receipt.outcome = Outcome.UNKNOWN
                    continue
                wait.transaction.receipt.when_known(self._settle_aside)
                return None
        still_open = [wait for wait in self.waits if not wait.outer.closed]
        if still_open and not (self._work_is_over or any(map(Wait.committed_a_write, self.waits))):
            return None
        holds_a_write = _any([wait.holds_a_write() for wait in still_open])
        if holds_a_write is None and (asked := self._question(still_open)):
            return self._settle_after(*asked)
        if holds_a_write or (holds_a_write is None and not self._work_is_over):
            return None
        if not self.forget():
            return None
        if holds_a_write is None:
            warn(f"{self._name} goes out while a transaction that may have written is still open.")
        elif any(wait.lost_a_write() is None for wait in self.waits):
            warn(
                f"{self._name} goes out, though racekit could not learn whether the write that "
                "it waited for was committed."
            )
        return self._callback()

    def _is_doomed(self) -> bool:
        deciding = (wait for wait in self.waits if not (wait.loan and wait.loan.borrower_wrote))
        return any(wait.lost_a_write() for wait in deciding)

    def _question(self, waits: list[Wait]) -> tuple[questions.Channel, questions.Question] | None:
        """A query for whether a transaction wrote, on a connection that nobody else is using."""
        mine = context.open_transactions()
        for wait in waits:
            link = wait.transaction.link
            for transaction in (each.transaction for each in (link, *link.links_below())):
                if transaction and transaction in mine and not _is_in_use(transaction):
                    if (asked := questions.about(transaction)) is None:
                        continue
                    # Nobody awaits the end of a request, and its task may go on to use it.
                    if not (asked[0].is_async and self._work_is_over):
                        return asked
                    asked[1].close()
        return None

    def _settle_after(self, channel: questions.Channel, question: questions.Question) -> object:
        async def when_answered(pending: Awaitable[None]) -> None:
            try:
                with suppress(Exception):
                    await pending
            finally:
                if isawaitable(result := self._settle()):
                    await result

        pending = None
        with suppress(Exception):
            pending = channel.carry(question)
        return when_answered(pending) if pending else self._settle()

    def _settle_aside(self) -> None:
        """Settle the call and log its errors, since the running code has nothing to do with it."""
        try:
            callbacks.run_all(deque([self._settle]))
        except Exception:
            warn(f"{self._name} failed after its transaction.", exc_info=True)

    def _on_unit_finished(self) -> None:
        # A task that the request started may still be at work in its own transaction.
        for wait in self.waits:
            if _is_in_use(wait.transaction):
                wait.transaction.task.add_done_callback(lambda _: self.stop_waiting_for_readers())
                return
        self.stop_waiting_for_readers()

    def stop_waiting_for_readers(self) -> None:
        self._work_is_over = True
        for wait in self.waits:
            # The garbage collector may have closed a connection without a word.
            if not wait.transaction.ended:
                wait.transaction.link.open_transaction()
        self._settle_aside()

    def _release_if_forgotten(self) -> None:
        still_open = [wait for wait in self.waits if not wait.outer.closed]
        if any(wait.outer.origin.explicit or wait.holds_a_write() for wait in still_open):
            return
        self.stop_waiting_for_readers()
        if self not in _held:
            warn(
                f"{self._name} waited {FORGOTTEN_AFTER} s for a transaction that only read. End "
                "it after reading, or give its connection autocommit."
            )

    def forget(self) -> bool:
        """Stop waiting. False if another thread was first."""
        if not _held.pop(self, False):
            return False
        if self._unit:
            self._unit.on_finish.pop(self, None)
        for wait in self.waits:
            wait.transaction.awaited -= 1
            wait.outer.on_close.pop(self, None)
        return True


def forget_all() -> None:
    for call in tuple(_held):
        call.forget()


def warn(message: str, *, exc_info: bool = False) -> None:
    import logging

    logging.getLogger("racekit").warning(message, exc_info=exc_info)


def _any(answers: list[bool | None]) -> bool | None:
    """Like `any`, where None means unknown."""
    if True in answers:
        return True
    return None if None in answers else False


def _is_in_use(transaction: Transaction) -> bool:
    """Whether another asyncio task, which is still running, used it last."""
    task = transaction.task
    return bool(task and not task.done() and task is not context.running_task())


def _sweep(now: float) -> None:
    """At most once a second, release the calls that a forgotten transaction holds."""
    global _next_sweep
    if now >= _next_sweep:
        _next_sweep = now + 1
        for call in tuple(_held):
            if now - call._since >= FORGOTTEN_AFTER:
                call._release_if_forgotten()


def _watch_exit() -> None:
    # Registered late, so that it runs before libraries close their brokers' connections.
    global _exit_is_watched
    if not _exit_is_watched:
        _exit_is_watched = True
        atexit.register(_on_exit)
        # A child of multiprocessing runs its own finalizers, and none of atexit's.
        util: Any = sys.modules.get("multiprocessing.util")
        if util and sys.modules["multiprocessing"].parent_process():
            util.Finalize(None, _on_exit, exitpriority=100)


def _on_exit() -> None:
    global _is_exiting
    _is_exiting = True
    for call in tuple(_held):
        call.stop_waiting_for_readers()


def _forget_the_parents() -> None:
    global _exit_is_watched
    _exit_is_watched = False
    forget_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents)
