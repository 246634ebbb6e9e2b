"""What a stretch of code has done so far, and how two stretches combine.

A state does not know whether its caller has a transaction open. It keeps each enqueue, with the
writes that would share a transaction with it, for whichever block or caller turns out to have one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import reduce
from typing import NamedTuple

from racekit.rule.project import Place
from racekit.scan.results import Call, DatabaseLayer, Rule, Transaction

MOST_CALLS = 50
"""The longest path from a transaction to an enqueue."""
COMMITS_ON_SOME_PATHS = "A commit comes between the write and the enqueue, but not on every path."
_A_REPLICA = re.compile(r"(?i)replica|read_?only|for_read")


class WriteKind(Enum):
    MODEL = auto()
    """Django's, which commits at once unless a block is open."""
    SESSION = auto()
    """It waits for a commit."""
    STATEMENT = auto()
    """SQL on a connection, which may be in autocommit."""
    ATTRIBUTE = auto()
    """An assignment to what seems to be a row in a session."""
    UNSURE = auto()
    """A call that the scan cannot follow, and that may write."""


PENDING = (WriteKind.SESSION, WriteKind.STATEMENT, WriteKind.ATTRIBUTE)


class Write(NamedTuple):
    kind: WriteKind
    place: Place
    alias: str | None = None
    perhaps_committed: bool = False


class Committed(IntEnum):
    NO = 0
    ON_SOME_PATHS = 1
    YES = 2


@dataclass(frozen=True, slots=True)
class Enqueue:
    call: Call
    job: str
    library: str
    weight: int = 0
    note: str = ""
    doubt: str = ""


YIELD = Enqueue(Call(Place("", 0, "yield"), 0, 0), "", "")
CALLBACK = Enqueue(Call(Place("", 0, "callback"), 0, 0), "", "")
"""These two travel as enqueues do, to show which transaction a wrapper holds around other code."""


class Sent(NamedTuple):
    """One way in which an enqueue is reached."""

    enqueue: Enqueue
    calls: tuple[Call, ...]
    writes: tuple[Write, ...] = ()
    waits_for: str | None = None
    """The alias in whose transaction it is safe. Empty if that is computed."""
    commit_before: Committed = Committed.NO
    """Whether a commit has ended the caller's transaction by then."""
    ended: bool = False
    """A commit has followed it, so later writes are in another transaction."""
    raced: bool = False
    """It has met a session's write, and a `Race` tells of that."""
    rolls_back: bool = False
    after_the_response: bool = False
    """It is a background task of Starlette's, so only a request's own transaction outlasts it."""
    doubt: str = ""
    allowed_because: str | None = None

    @property
    def key(self) -> object:
        return self.enqueue.call, self.enqueue.job, self.waits_for

    @property
    def guesses(self) -> int:
        return sum(call.guessed for call in self.calls)

    @property
    def weakness(self) -> tuple[object, ...]:
        """Of several ways to one enqueue, the one with the least of this is kept."""
        writes = any(write.kind is not WriteKind.UNSURE for write in self.writes)
        sure = (bool(self.allowed_because), bool(self.doubt), self.rolls_back, self.commit_before)
        return *sure, self.guesses, not writes, len(self.calls)


@dataclass(slots=True, eq=False)
class Race:
    """An enqueue between a session's or a connection's write and the end of its transaction."""

    sent: Sent
    write: Write
    commit: Place | None = None
    rolled_back: bool = False
    in_a_block: bool = False
    """A block around it reports it."""
    doubt: str = ""


class State(NamedTuple):
    sent: Mapping[object, Sent] = {}
    writes: tuple[Write, ...] = ()
    """The first of each kind that no commit has followed."""
    races: tuple[Race, ...] = ()
    """Those whose commit has not come."""
    committed: Committed = Committed.NO

    def inside(self, call: Call) -> State:
        """A callee's state as its caller sees it, with that call at the head of each path."""
        if not self.sent and not any(write.kind in PENDING for write in self.writes):
            return self
        sent = {key: each._replace(calls=(call, *each.calls)) for key, each in self.sent.items()}
        # A session's transaction is said to open in the function that holds it.
        writes = tuple(
            w._replace(place=call.place) if w.kind in PENDING else w for w in self.writes
        )
        return self._replace(sent=sent, writes=writes)


NOTHING = State()


def only(sent: Iterable[Sent]) -> State:
    return State({each.key: each for each in sent})


def changing_sent(state: State, change: Callable[[Sent], Sent]) -> State:
    return state._replace(sent=only(map(change, state.sent.values())).sent) if state.sent else state


def doubting(state: State, doubt: str) -> State:
    return changing_sent(state, lambda sent: sent._replace(doubt=sent.doubt or doubt))


def any_of(states: Iterable[State | None]) -> State | None:
    return reduce(either, states, None)


def either(one: State | None, other: State | None) -> State | None:
    """After a branch. None is a point that is never reached."""
    if one is other or other is None:
        return one
    if one is None:
        return other
    sent = one.sent
    if other.sent is not sent and other.sent:
        sent = dict(sent)
        for each in other.sent.values():
            _keep_stronger(sent, each)
    writes = _merged(one.writes, other.writes)
    committed = one.committed
    if other.committed is not committed:
        committed = Committed.ON_SOME_PATHS
    if committed:
        writes = _merged(*(_unless_committed(a, b) for a, b in ((one, other), (other, one))))
    races = one.races if one.races is other.races else tuple(dict.fromkeys(one.races + other.races))
    return State(sent, writes, races, committed)


def _unless_committed(one: State, other: State) -> tuple[Write, ...]:
    """If only the other arm commits, its condition may well be "there is something to commit"."""
    if other.committed <= one.committed:
        return one.writes
    return tuple(write._replace(perhaps_committed=True) for write in one.writes)


def then(first: State, second: State, on_race: Callable[[Race], None]) -> State:
    """`second` runs after `first`."""
    if second is NOTHING or first is NOTHING:
        return first if second is NOTHING else second
    sent, races = dict(first.sent) if first.sent or second.sent else {}, first.races
    later = second.writes
    if later or second.committed is Committed.YES:
        for key, each in first.sent.items():
            sent[key] = _followed_by(each, later, second.committed)
    for each in second.sent.values():
        each, race = _preceded_by(first, each)
        if race:
            on_race(race)
            races += (race,)
        _keep_stronger(sent, each)
    earlier = first.writes
    if second.committed:
        races = () if second.committed is Committed.YES else races
        earlier = _after_commit(earlier, second.committed)
    committed = max(first.committed, second.committed)
    return State(sent, _merged(earlier, later), races + second.races, committed)


def _followed_by(sent: Sent, writes: tuple[Write, ...], committed: Committed) -> Sent:
    if committed is Committed.YES:
        return sent._replace(ended=True)
    # After a commit, a read opens the next transaction. What that goes on to write is other work.
    if sent.ended or sent.commit_before is Committed.YES:
        return sent
    merged = _merged(sent.writes, writes)
    return sent if merged is sent.writes else sent._replace(writes=merged)


def _preceded_by(first: State, sent: Sent) -> tuple[Sent, Race | None]:
    earlier = _after_commit(first.writes, sent.commit_before)
    pending = [write for write in earlier if write.kind in PENDING]
    races = bool(pending) and not sent.raced and sent.waits_for is None
    sent = sent._replace(
        writes=_merged(earlier, sent.writes),
        commit_before=max(first.committed, sent.commit_before),
        raced=sent.raced or races,
    )
    if not races:
        return sent, None
    return sent, Race(sent, min(pending, key=lambda w: (w.perhaps_committed, w.kind.value)))


def _after_commit(writes: tuple[Write, ...], committed: Committed) -> tuple[Write, ...]:
    if committed is Committed.YES:
        return ()
    if committed is Committed.NO:
        return writes
    return tuple(write._replace(perhaps_committed=True) for write in writes)


def _merged(first: tuple[Write, ...], second: tuple[Write, ...]) -> tuple[Write, ...]:
    if first is second or not first:
        return second or first
    for write in second:
        if not any(write.kind is known.kind and write[2:] == known[2:] for known in first):
            first += (write,)
    return first


def _keep_stronger(sent: dict[object, Sent], new: Sent) -> None:
    known = sent.setdefault(key := new.key, new)
    if known is not new and new.weakness < known.weakness:
        sent[key] = new


@dataclass(slots=True)
class Summary:
    """What one kind of call of a function does."""

    state: State = NOTHING
    yields_in: Transaction | None = None
    """As a context manager or a dependency, it holds this around its user's code."""
    calls_back_in: Transaction | None = None
    """As a decorator's wrapper, it holds this around the function that it wraps."""
    defers_callback: bool = False
    """As such a wrapper, it hands that function to a commit hook."""
    defers: bool = False
    """It hands something to a commit hook."""
    reads: bool = False
    """It loads rows."""
    calls_by_name: frozenset[str] = frozenset()
    """The methods that it calls on unknown objects, which a caller's arguments may make known."""

    def inherit(self, callee: Summary) -> None:
        self.calls_back_in = self.calls_back_in or callee.calls_back_in
        self.defers_callback |= callee.defers_callback
        self.defers |= callee.defers
        self.reads |= callee.reads
        if not callee.calls_by_name <= self.calls_by_name:
            self.calls_by_name |= callee.calls_by_name

    def note_holder(self, sent: Sent, transaction: Transaction) -> None:
        if sent.enqueue is YIELD and not sent.ended:
            self.yields_in = transaction
        elif sent.enqueue is CALLBACK and not sent.ended:
            self.calls_back_in = transaction

    @property
    def is_inert(self) -> bool:
        """It does nothing that the rule is about."""
        state = self.state
        writes = any(write.kind is not WriteKind.UNSURE for write in state.writes)
        return not (state.sent or state.committed or writes or self.defers)


class Exposure(NamedTuple):
    """An enqueue that breaks the rule."""

    rule: Rule
    transaction: Transaction
    sent: Sent
    write: Write | None = None
    doubt: str = ""


def perhaps_a_write(write: Write) -> str:
    return f"The scan cannot tell whether the call at {write.place} writes."


def exposure(transaction: Transaction, sent: Sent, *, has_written: bool = False) -> Exposure | None:
    """The rule: a job must not be visible before the writes of the transaction around it."""
    is_django = transaction.layer is DatabaseLayer.DJANGO
    writes = [
        write
        for write in sent.writes
        if not (is_django and write.kind in (WriteKind.SESSION, WriteKind.ATTRIBUTE))
        and (None in (write.alias, transaction.alias) or write.alias == transaction.alias)
    ]
    write = min(
        writes, key=lambda w: (w.kind is WriteKind.UNSURE, w.perhaps_committed), default=None
    )
    doubt = ""
    if not has_written:
        if write is None:
            return None
        if write.kind is WriteKind.UNSURE:
            # The code has committed on purpose, just before it enqueues.
            if sent.commit_before is Committed.YES:
                return None
            doubt = perhaps_a_write(write)
        elif write.perhaps_committed:
            doubt = COMMITS_ON_SOME_PATHS
    names_its_alias = bool(write and write.alias)
    if _A_REPLICA.search(transaction.alias or transaction.alias_code) and not names_its_alias:
        doubt = "The block seems to be on a replica, where it holds no write."
    if sent.waits_for is None:
        return Exposure(Rule.IN_TRANSACTION, transaction, sent, write, doubt)
    if not is_django or sent.waits_for in ("", transaction.alias):
        return None
    if transaction.alias is None:
        doubt = f'The job waits for "{sent.waits_for}", and the block\'s alias is computed.'
    return Exposure(Rule.WRONG_ALIAS, transaction, sent, write, doubt)
