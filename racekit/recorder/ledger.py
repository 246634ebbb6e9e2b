"""What a transaction has done so far. It is logged only if a job is published inside it."""

from __future__ import annotations

import time

from racekit.events import EventKind
from racekit.probes.links import Statement
from racekit.probes.stacks import Stack
from racekit.probes.transactions import Transaction
from racekit.recorder.accounts import Account, Enqueue, Stretch
from racekit.recorder.log import Line, Log
from racekit.recorder.work import Work
from racekit.rule.journal import Write
from racekit.rule.judging import later_write_counts

# A transaction can stay open for as long as its process runs.
_MOST_WRITES, _MOST_ACCOUNTS = 1_000, 100


class Ledger:
    __slots__ = ("_accounts", "_opened", "_stretches", "stack", "transaction")

    def __init__(self, transaction: Transaction, stack: Stack) -> None:
        self.transaction, self.stack = transaction, stack
        self._stretches = [Stretch(None, time.time())]
        self._accounts: list[Account] = []
        self._opened = 0

    def accounts(self, work: Work | None = None) -> list[Account]:
        """All of them, or those of one request or job, as the rule keeps these apart."""
        self._accounts = [each for each in self._accounts[-_MOST_ACCOUNTS:] if each.is_current]
        return [each for each in self._accounts if not work or each.first.work.unit is work.unit]

    def has_written(self, work: Work) -> bool:
        return any(by is work.unit for at in self._stretches for _, _, by in at.writes.values())

    def wrote(self, fields: dict[str, str | None], work: Work, cause: Statement | None) -> None:
        """`cause` is None where the application itself says that it wrote."""
        self._keep(fields, work)
        for account in self._accounts and self.accounts(work):
            if account.has_writes or cause is None or self._counts(cause, fields, account.first):
                account.write(self._stretches, Line(EventKind.WRITE, time.time(), fields))
                account.release()
            else:
                account.whole = False

    def staged(self, fields: dict[str, str | None], work: Work) -> None:
        """A change that an ORM has not flushed. For earlier jobs, its statement will decide."""
        self._keep(fields, work)

    def savepoint(self, name: str | None) -> None:
        self._stretches.append(Stretch(name, time.time()))

    def leave(self, kind: EventKind, name: str | None) -> None:
        """A release or a rollback-to. A savepoint that was never seen encloses all that was."""
        stretches, now = self._stretches, time.time()
        depth = len(stretches) - 1
        while depth and stretches[depth].name != name:
            depth -= 1
        if kind is EventKind.RELEASE:
            depth = depth or 1
            outer = stretches[depth - 1].writes
            for inner in stretches[depth:]:
                for key, write in inner.writes.items():
                    if len(outer) < _MOST_WRITES:
                        outer.setdefault(key, write)
            del stretches[depth:]
        else:
            stretches[depth].writes.clear()
            del stretches[depth + 1 :]
        for account in self.accounts():
            account.leave(depth, Line(kind, now, {"savepoint": name}))

    def end(self, kind: EventKind, *, log_safe_jobs: bool) -> None:
        for account in self._accounts and self.accounts():
            account.tell(Line(kind, time.time(), {}))
            if account.held is not None:
                account.first.held_by.remove(account)
                if log_safe_jobs and not account.first.held_by:
                    account.release()
        self.transaction.ledger = None

    def release_held(self, work: Work) -> None:
        """The request or job is over, and has left the transaction open."""
        for account in self.accounts(work):
            account.release()

    def open_account(
        self, log: Log, enqueue: Enqueue, opener: dict[str, object], *, held: bool
    ) -> Account:
        self._opened += 1
        name = f"t{self.transaction.number}" + (f".{self._opened}" if self._opened > 1 else "")
        begin = Line(EventKind.BEGIN, self._stretches[0].time, opener)
        account = Account(log, name, begin, enqueue, held=held)
        self._accounts.append(account)
        for depth, stretch in enumerate(self._stretches, 1):
            for when, fields, unit in stretch.writes.values():
                if unit is enqueue.work.unit:
                    account.write(self._stretches[:depth], Line(EventKind.WRITE, when, fields))
        return account

    def publish(self, account: Account, lines: list[Line]) -> None:
        account.enter(self._stretches)
        for line in lines:
            account.tell(line)

    def _keep(self, fields: dict[str, str | None], work: Work) -> None:
        writes, key = self._stretches[-1].writes, (*fields.values(), work.unit)
        if key not in writes:
            if len(writes) >= _MOST_WRITES:
                del writes[next(iter(writes))]
            writes[key] = time.time(), fields, work.unit

    def _counts(self, cause: Statement, fields: dict[str, str | None], job: Enqueue) -> bool:
        write = Write(0, 0, cause.link, [], fields["table"], False, cause.sql, cause.params)
        return later_write_counts(
            write,
            job.publication,
            deliberate=self.transaction.root.origin.explicit,
            follows_a_commit=bool(job.wrote_in - {self.transaction.number}),
        )
