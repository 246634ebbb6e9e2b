"""What racekit asks the server about a transaction, and only while a callback waits for it.

There are two questions. Has it written, where the text of its statements cannot say? And what
became of it, if the answer to its COMMIT never came? They go through the bare driver, so neither
the application nor a listener sees them.

Each question is a coroutine, so that it is written once. A blocking driver's `Channel` never
suspends, and `Channel.carry` runs the coroutine to its end in one step.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from racekit.probes import callbacks
from racekit.probes.links import MYSQL, POSTGRESQL, SQLITE, Link
from racekit.probes.sql import Verb, commands
from racekit.probes.transactions import ANY_STATEMENT, Level, Outcome, Transaction

Question = Coroutine[Any, Any, None]
Elsewhere = Callable[[str], "str | Awaitable[str | None] | None"]
"""Runs one query on a new connection to the same server, and gives its value."""

PATIENCE = 5
"""How many seconds racekit gives a server to say what became of a commit."""
SQLITE_IS_WRITING = "is writing"
"""SQLite has no SQL for this question, so its channel knows it by name."""

# PostgreSQL gives a transaction, and each savepoint in it, an id at its first write, and locks
# that id. So the number of those locks says how deep the writes go. Locking a row or drawing from
# a sequence takes an id too, but only a write also locks a table in one of these modes.
_LEVELS_THAT_WROTE = """
    CASE WHEN pg_catalog.txid_current_if_assigned() IS NULL THEN 0 ELSE (
        SELECT CASE WHEN bool_or(
            relkind IN ('r', 'p', 'm') AND relpersistence <> 't'
            AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
        ) THEN count(*) FILTER (WHERE locktype = 'transactionid') ELSE 0 END
        FROM pg_catalog.pg_locks LEFT JOIN pg_catalog.pg_class ON pg_class.oid = relation
        WHERE pid = pg_catalog.pg_backend_pid()
    ) END
"""
# A standby has not heard of recent transactions, so its word is worth nothing.
_STATUS_OF = "SELECT CASE WHEN NOT pg_is_in_recovery() THEN txid_status({}) END"
_STATUSES = {"committed": Outcome.COMMITTED, "aborted": Outcome.ROLLED_BACK}
# InnoDB serves this table from a copy. The copy is fresh if it shows this very query running.
_INNODB_ROWS = """
    SELECT coalesce(max(CASE WHEN trx_query LIKE '%{0}%' THEN trx_rows_modified END), -1)
    FROM information_schema.innodb_trx WHERE trx_mysql_thread_id = connection_id()
"""
_INNODB_COPY_LIFETIME = 0.11


class Unanswered(Exception):
    """The server refused one of racekit's queries."""


class Disconnected(Unanswered):
    """The connection turned out to be dead."""


class Channel:
    """Carries racekit's own queries on a driver's connection. Each driver's probe has one."""

    is_async = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def is_free(self) -> bool:
        """Whether a query can be sent now, inside a transaction that has not failed."""
        raise NotImplementedError

    async def value(self, sql: str) -> str | None:
        """The one value that `sql` selects, as text. Raises `Unanswered`."""
        raise NotImplementedError

    def elsewhere(self) -> Elsewhere | None:
        """For PostgreSQL. It is taken before the COMMIT, since a dead connection forgets."""
        return None

    def carry(self, question: Question) -> Awaitable[None] | None:
        """Put a question between two of the application's statements."""
        with suppress(StopIteration):
            question.send(None)
        return None


channels: dict[type, type[Channel]] = {}
"""By the class of a driver's connections. Each driver's probe adds its own."""


def before(link: Link, sql: str) -> tuple[Channel, Question] | None:
    """What to ask before this statement is sent, if anything.

    It is asked before and not after, since a failed or ended transaction answers nothing.
    """
    transaction = link.transaction
    if transaction is None or not is_awaited(transaction):
        return None
    verbs = [command.verb for command in commands(sql, link.dialect == MYSQL)]
    commits = link.dialect == POSTGRESQL and Verb.COMMIT in verbs
    if not (commits or _is_in_doubt(transaction)) or (channel := _free_channel(link)) is None:
        return None
    ends = verbs in ([Verb.COMMIT], [Verb.ROLLBACK])
    return channel, _ask(transaction, channel, commits=commits, ends=ends)


def ask_before(link: Link, sql: str) -> None:
    """`before`, for a probe whose statements are blocking calls."""
    if (asked := before(link, sql)) is None:
        return
    channel, question = asked
    try:
        if (pending := channel.carry(question)) is not None:
            callbacks.finish(pending)
    except BaseException:
        # A signal or a time-out came before the COMMIT could be sent. The caller believes the
        # transaction over, so it must not stay open beneath their next statements.
        if sql in ("COMMIT", "ROLLBACK") and not channel.is_async:
            with suppress(Exception):
                channel.connection.rollback()
            link.end(Outcome.ROLLED_BACK)
        raise


def ask_before_closing(link: Link) -> None:
    """Closing must succeed even on a connection that turns out to be dead."""
    with suppress(Exception):
        ask_before(link, "ROLLBACK")
    link.closing()


def about(transaction: Transaction) -> tuple[Channel, Question] | None:
    """What to ask about an open transaction that is between two statements, if anything."""
    link = transaction.link
    if link.running or not _is_in_doubt(transaction) or (channel := _free_channel(link)) is None:
        return None
    return channel, _ask(transaction, channel, commits=False, ends=False)


def is_awaited(transaction: Transaction) -> bool:
    session = transaction.link.session
    return bool(
        transaction.awaited or (session and session.transaction and session.transaction.awaited)
    )


class Receipt:
    """A PostgreSQL transaction's id, with which another connection can learn its outcome."""

    def __init__(self, transaction_id: int, channel: Channel) -> None:
        self.outcome: Outcome | None = None
        """None until the server has been asked."""
        self._query = _STATUS_OF.format(transaction_id)
        self._elsewhere, self._is_async = channel.elsewhere(), channel.is_async
        self._waiting: list[Callable[[], object]] = []

    def when_known(self, callback: Callable[[], object]) -> None:
        """Ask, and then call back. An async driver asks in a task: its caller is cancelled."""
        if self.outcome is not None:
            callback()
            return
        self._waiting.append(callback)
        if len(self._waiting) == 1:
            if self._is_async:
                callbacks.in_background(self._inquire())
            else:
                Channel(None).carry(self._inquire())

    async def _inquire(self) -> None:
        deadline, pause, outcome = time.monotonic() + PATIENCE, 0.005, None
        try:
            while self._elsewhere and outcome is None and time.monotonic() < deadline:
                # The server may be restarting. And a loop that is shutting down cancels this
                # task, but waits for it.
                with suppress(*callbacks.failures()):
                    reply = self._elsewhere(self._query)
                    status = await reply if isawaitable(reply) else reply
                    if status != "in progress":
                        outcome = _STATUSES.get(status or "", Outcome.UNKNOWN)
                if outcome is None:
                    await self._pause(pause := min(2 * pause, 0.5))
        finally:
            self.outcome = outcome or Outcome.UNKNOWN
            for callback in self._waiting:
                callback()

    async def _pause(self, seconds: float) -> None:
        if self._is_async:
            import asyncio

            with suppress(asyncio.CancelledError):
                await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)


def _free_channel(link: Link) -> Channel | None:
    connection = link.driver_connection()
    kind = next((channels[cls] for cls in type(connection).__mro__ if cls in channels), None)
    if kind is None or link.dialect not in (POSTGRESQL, MYSQL, SQLITE):
        return None
    channel = kind(connection)
    return channel if channel.is_free() else None


def _is_in_doubt(transaction: Transaction) -> bool:
    if not transaction.question_due:
        return False
    if transaction.may_have_ended or transaction.may_have_rolled_back:
        return True
    # A write in the innermost level is undone by any rollback, so nothing else would matter.
    level = transaction.level
    return level.wrote is not True and any(each.wrote is None for each in level.chain())


async def _ask(transaction: Transaction, channel: Channel, *, commits: bool, ends: bool) -> None:
    in_doubt, transaction.question_due = _is_in_doubt(transaction), False
    dialect = transaction.link.dialect
    try:
        if dialect == POSTGRESQL:
            await _ask_postgresql(transaction, channel, in_doubt, commits=commits, ends=ends)
        elif dialect == MYSQL:
            await _ask_mysql(transaction, channel)
        else:
            _record_total(transaction, await channel.value(SQLITE_IS_WRITING) == "1")
    except Disconnected as error:
        transaction.doomed = True
        if error.__cause__:
            # The statement itself would now fail with a vaguer error than this one.
            raise error.__cause__ from None
    except Unanswered:
        pass


async def _ask_postgresql(
    transaction: Transaction, channel: Channel, in_doubt: bool, *, commits: bool, ends: bool
) -> None:
    depth = _LEVELS_THAT_WROTE if in_doubt else "NULL"
    query = f"SELECT concat(pg_catalog.txid_current_if_assigned(), ' ', {depth})"
    try:
        # Without the savepoint, a server that refuses the query would abort the transaction.
        answer = await channel.value(f"SAVEPOINT racekit; {query}")
    except Disconnected:
        raise
    except Unanswered:
        await channel.value("ROLLBACK TO racekit; RELEASE racekit")
        raise
    if not ends:
        await channel.value("RELEASE racekit")
    transaction_id, _, levels = (answer or "").partition(" ")
    if commits and transaction_id:
        transaction.receipt = Receipt(int(transaction_id), channel)
    if levels:
        _record_depth(transaction, int(levels))


def _record_depth(transaction: Transaction, depth: int) -> None:
    """The `depth` outermost levels on the server enclose a write, and those below hold none."""
    enclosing: list[Level] = []
    for level in transaction.level.chain():
        depth -= level.origin.on_server
        if depth < 0:
            _answer(level, False)
        elif level.wrote is not False:
            enclosing.append(level)
    # The write is in the deepest of them. Whether the others hold one too is still open.
    for level in enclosing[-1:]:
        _answer(level, True)


async def _ask_mysql(transaction: Transaction, channel: Channel) -> None:
    link = transaction.link
    if transaction.may_have_rolled_back or transaction.may_have_ended:
        is_open = await _is_open_on_mysql(transaction, channel)
        if is_open is False:
            link.end(Outcome.ROLLED_BACK)
            return
        transaction.may_have_rolled_back = False
        transaction.may_have_ended &= is_open is None
    chain = transaction.level.chain()
    unanswered = [each for level in chain for each in level.possible_writes if each.wrote is None]
    functions = {name for each in unanswered for name in each.functions}
    if not functions or transaction.level.wrote:
        return
    # The names hold only letters, digits, `_` and `$`.
    names = ", ".join(f"'{name}'" for name in sorted(functions))
    stored = f"SELECT count(*) FROM information_schema.routines WHERE routine_name IN ({names})"
    if ANY_STATEMENT not in functions and await channel.value(stored) == "0":
        for each in unanswered:
            each.wrote = False
        return
    for is_retry in False, True:
        time.sleep(_INNODB_COPY_LIFETIME if is_retry else 0)
        rows = int(await channel.value(_INNODB_ROWS.format(time.time_ns())) or -1)
        if rows >= 0:
            _record_total(transaction, rows > 0)
            return
    # InnoDB lists only the transactions that have touched a table.
    if await _is_open_on_mysql(transaction, channel) is False:
        _record_total(transaction, False)


async def _is_open_on_mysql(transaction: Transaction, channel: Channel) -> bool | None:
    try:
        return await channel.value("SELECT @@in_transaction") == "1"
    except Disconnected:
        raise
    except Unanswered:
        # Only MariaDB has that variable. On MySQL, this setting says what a time-out undoes.
        if transaction.may_have_rolled_back and not transaction.may_have_ended:
            return await channel.value("SELECT @@innodb_rollback_on_timeout") == "0"
        return None


def _record_total(transaction: Transaction, wrote: bool) -> None:
    """The server says whether the whole transaction wrote, but not in which of its levels."""
    candidates = [level for level in transaction.level.chain() if level.wrote is not False]
    if not wrote or len(candidates) == 1:
        for level in candidates:
            _answer(level, wrote)


def _answer(level: Level, wrote: bool) -> None:
    for each in level.possible_writes:
        if each.wrote is None:
            each.wrote = wrote
