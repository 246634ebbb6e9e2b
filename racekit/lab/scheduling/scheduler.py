"""Runs actors on threads, one step at a time, and asks the server who waits for a lock."""

from __future__ import annotations

import contextvars
import sys
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from queue import SimpleQueue
from types import FrameType
from typing import Protocol

from racekit.lab.scheduling.problems import Deadlock, Hang
from racekit.lab.scheduling.search import Chooser, Search
from racekit.lab.scheduling.steps import Footprint, Step
from racekit.probes.failures import sqlstate_of

MAX_STEPS = 2_000
DEFAULT_TIMEOUT = 30.0
BLOCKERS = (
    # The second is how a SERIALIZABLE READ ONLY DEFERRABLE transaction waits.
    "SELECT unnest(pg_blocking_pids({backend:d}) || pg_safe_snapshot_blocking_pids({backend:d}))"
)
_DEADLOCK_DETECTED = "40P01"
_DEADLOCK_ADVICE = "Take the locks in the same order on both sides."
_PATIENCE_WITH_A_STUCK_ACTOR = 0.5
_FIRST_LOOK, _FREED_LOOK, _IDLE_LOOK = 0.0002, 0.002, 0.02
Start = Callable[[Callable[[], None]], None]
_Inbox = SimpleQueue[Callable[[], None] | None]


class Abandoned(BaseException):
    """Unwinds an actor whose schedule cannot go on."""


class State(Enum):
    READY = auto()
    RUNNING = auto()
    BLOCKED = auto()
    UNBLOCKED = auto()
    DONE = auto()


@dataclass(eq=False)
class Actor:
    name: str
    title: str
    body: Callable[[], None]
    step: Step
    state: State = State.READY
    thread: int | None = None
    backend: int | None = None
    enabled_by: int | None = None
    locks: int = 0
    """Every table that it has locked so far."""
    turn: SimpleQueue[None] = field(default_factory=SimpleQueue)
    likeness: Hashable = None
    """Equal for actors that differ only in name."""


class SchedulerHost(Protocol):
    """What a scheduler needs from the trial that it steers."""

    def blockers(self, backend: int, /) -> list[int]: ...
    def cancel(self, backend: int, /) -> None: ...
    def locate(self, frame: FrameType | None) -> str: ...
    def on_blocked(self, actor: Actor, holders: list[Actor]) -> None: ...


class Scheduler:
    """Lets one actor run at a time, and asks `choose` who goes next.

    `timeout` is measured by adding up the waits that the scheduler asked for, and not by the
    clock. On a busy machine, time without a processor then does not count as a hang.
    """

    def __init__(self, host: SchedulerHost, start: Start, choose: Chooser, timeout: float) -> None:
        self.taken: list[Step] = []
        self.contested = False
        """Whether the last step freed a lock while several waited. The server picks who gets it."""
        self._host, self._start, self._choose, self._timeout = host, start, choose, timeout
        self._actors: dict[str, Actor] = {}
        self._latest_alike: dict[Hashable, str] = {}
        # Not a SimpleQueue: its `get` waits for ever if a short timeout has already passed.
        self._stopped = threading.Semaphore(0)
        self._transition = threading.Condition()
        self._deadlock: Deadlock | None = None
        self._abandoned = False
        self._chosen: Actor | Exception | None = None
        # Any other chooser may wait for a person, which only the caller's thread can do.
        self._supervised = not isinstance(choose, Search)

    def spawn(self, actor: Actor, delay: float = 0) -> None:
        """The delay is ignored: a transaction can outlast any timer, so every order is possible."""
        actor.enabled_by = len(self.taken) - 1 if self.taken else None
        self._actors[actor.name] = actor
        if actor.likeness is not None:
            actor.step = actor.step._replace(twin=self._latest_alike.get(actor.likeness))
            self._latest_alike[actor.likeness] = actor.name

    def pause(self, actor: Actor, step: Step, *, cleanup: bool = False) -> None:
        """On the actor's thread: return when it is this step's turn."""
        self.returned(actor)
        if not self._abandoned:
            actor.step = step
            if self._carries_on(actor):
                return
            self._stop(actor, State.READY)
        if self._abandoned and not cleanup:
            raise Abandoned

    def returned(self, actor: Actor, error: BaseException | None = None) -> None:
        """On the actor's thread, after a statement: if others ran meanwhile, wait for them."""
        # On a busy machine the server finds a deadlock first. Whom it ends is up to the clock.
        if error and sqlstate_of(error) == _DEADLOCK_DETECTED:
            where = self._where(actor)
            self._deadlock = Deadlock(f"Deadlock: the server stopped {where}. {_DEADLOCK_ADVICE}")
        with self._transition:
            if actor.state is not State.BLOCKED or self._abandoned:
                return
            actor.state = State.UNBLOCKED
            self._transition.notify()
        actor.turn.get()

    def widen(self, footprint: Footprint) -> None:
        """The step in progress has done more than could be foreseen."""
        step = self.taken[-1]
        self.taken[-1] = step._replace(footprint=step.footprint.union(footprint))

    def run(self) -> None:
        try:
            while self._actors:
                chosen, self._chosen = self._chosen, None
                if isinstance(chosen, Exception):
                    raise chosen
                if chosen or self._in(State.READY):
                    self._resume(chosen or self._take())
                self._wake_blocked()
                if self._deadlock:
                    raise self._deadlock
        except BaseException:
            self._abandon()
            raise

    def _in(self, *states: State) -> list[Actor]:
        return [actor for actor in self._actors.values() if actor.state in states]

    def _carries_on(self, actor: Actor) -> bool:
        """Choose on the actor's own thread, which saves two thread switches if it is chosen."""
        if self._supervised or self._deadlock or self._in(State.BLOCKED, State.UNBLOCKED):
            return False
        try:
            self._chosen = self._take()
        except Exception as error:
            self._chosen = error
        if self._chosen is not actor or self._may_wait(actor):
            return False
        self._chosen = None
        return True

    def _may_wait(self, actor: Actor) -> bool:
        others = (other for other in self._actors.values() if other is not actor)
        return any(actor.step.footprint.locks & other.locks for other in others)

    def _take(self) -> Actor:
        ready = {actor.name: actor.step for actor in self._in(State.READY, State.RUNNING)}
        if len(self.taken) >= MAX_STEPS:
            last = self._actors.get(self.taken[-1].actor) or self._actors[next(iter(ready))]
            raise Hang(
                f"The scenario hangs: it has not ended after {MAX_STEPS:,} steps, with "
                f"{self._where(last)}. A loop that polls never ends in an order where the other "
                "side does not move: give it a limit."
            )
        actor = self._actors[self._choose(ready, self.taken)]
        self.taken.append(actor.step._replace(enabled_by=actor.enabled_by))
        actor.enabled_by, self.contested = None, False
        actor.locks |= actor.step.footprint.locks
        return actor

    def _stop(self, actor: Actor, state: State) -> None:
        with self._transition:
            actor.state = state
        self._stopped.release()
        if state is not State.DONE:
            actor.turn.get()

    def _live(self, actor: Actor) -> None:
        actor.thread = threading.get_ident()
        try:
            with suppress(Abandoned):
                actor.body()
        finally:
            self.returned(actor)
            self._stop(actor, State.DONE)

    def _resume(self, actor: Actor) -> None:
        """Let the actor run until it pauses, ends, or waits for another actor's lock."""
        interval = _FIRST_LOOK if self._may_wait(actor) else _IDLE_LOOK
        actor.state = State.RUNNING
        if actor.thread is None:
            self._start(lambda: self._live(actor))
        else:
            actor.turn.put(None)
        waited, steps = 0.0, len(self.taken)
        while not self._has_stopped(interval):
            if holders := self._holders(actor):
                with self._transition:
                    if actor.state is not State.RUNNING:
                        continue
                    actor.state = State.BLOCKED
                self._host.on_blocked(actor, holders)
                return
            if steps != len(self.taken):
                waited, steps = 0.0, len(self.taken)
            waited += interval
            self._check_patience(actor, waited)
            interval = min(interval * 1.5, _IDLE_LOOK)
        if actor.state is State.DONE:
            del self._actors[actor.name]

    def _has_stopped(self, timeout: float) -> bool:
        return self._stopped.acquire(timeout=timeout)

    def _wake_blocked(self) -> None:
        """Statements that the last step set free finish as part of that step."""
        waited = 0.0
        while waiting := self._in(State.BLOCKED, State.UNBLOCKED):
            waits = {actor: self._holders(actor) for actor in waiting}
            free = next((actor for actor in waiting if not waits[actor]), None)
            if free is None:
                # Waiters change places as a lock passes on, so answers from different moments can
                # look like a cycle.
                if len(waiting) > 1 and waits != {one: self._holders(one) for one in waiting}:
                    continue
                self._check_deadlock(waits)
                return
            if free.state is State.UNBLOCKED:
                self.contested |= len(waiting) > 1
                self.widen(free.step.footprint)
                free.enabled_by = len(self.taken) - 1
                self._resume(free)
                waited = 0.0
            else:
                with self._transition:
                    if free.state is State.BLOCKED and not self._transition.wait(_FREED_LOOK):
                        waited += _FREED_LOOK
                self._check_patience(free, waited)

    def _holders(self, actor: Actor) -> list[Actor]:
        if actor.backend is None or len(self._actors) == 1:
            return []
        backends = self._host.blockers(actor.backend)
        return [other for other in list(self._actors.values()) if other.backend in backends]

    def _check_deadlock(self, waits: dict[Actor, list[Actor]]) -> None:
        stuck = set(waits)
        while loose := {actor for actor in stuck if not stuck.intersection(waits[actor])}:
            stuck -= loose
        if stuck:
            cycle = "; ".join(
                f"{self._where(actor)} waits for a lock that {waits[actor][0].title} holds"
                for actor in waits
                if actor in stuck
            )
            raise Deadlock(f"Deadlock: {cycle}. {_DEADLOCK_ADVICE}")

    def _check_patience(self, actor: Actor, waited: float) -> None:
        if waited > self._timeout:
            raise Hang(
                f"The scenario hangs: {self._where(actor)} has not finished its step in "
                f"{self._timeout:g} s. Only one actor runs at a time, so none may wait for another "
                "outside the database. If the step is just slow, raise the timeout."
            )

    def _where(self, actor: Actor) -> str:
        frame = sys._current_frames().get(actor.thread or 0)
        return f"{actor.title}{self._host.locate(frame)}"

    def _abandon(self) -> None:
        with self._transition:
            self._abandoned = True
        started = [actor for actor in list(self._actors.values()) if actor.thread]
        # One that was paused is sure to unwind, and must be gone before the tables are reset.
        paused = [actor for actor in started if actor.state is not State.RUNNING]
        for actor in started:
            if actor.backend and actor.state in (State.BLOCKED, State.RUNNING):
                self._host.cancel(actor.backend)
            actor.turn.put(None)
        self._await_end(paused, self._timeout)
        self._await_end(started, _PATIENCE_WITH_A_STUCK_ACTOR)

    def _await_end(self, actors: list[Actor], patience: float) -> None:
        while patience > 0 and any(actor.state is not State.DONE for actor in actors):
            self._has_stopped(_IDLE_LOOK)
            patience -= _IDLE_LOOK


class Unsteered:
    """Runs the same actors with nobody steering, to see how often the bug shows by itself."""

    def __init__(self, start: Start, timeout: float) -> None:
        self.taken: list[Step] = []
        self.contested = False
        self._start, self._timeout = start, min(timeout, threading.TIMEOUT_MAX)
        self._changed = threading.Condition()
        self._running: list[Actor] = []
        self._timers: list[tuple[float, Actor]] = []

    def spawn(self, actor: Actor, delay: float = 0) -> None:
        with self._changed:
            if delay:
                self._timers.append((time.monotonic() + delay, actor))
                self._timers.sort(key=lambda timer: timer[0])
                self._changed.notify()
                return
            self._running.append(actor)
        self._start(lambda: self._live(actor))

    def pause(self, actor: Actor, step: Step, *, cleanup: bool = False) -> None:
        pass

    def returned(self, actor: Actor, error: BaseException | None = None) -> None:
        pass

    def widen(self, footprint: Footprint) -> None:
        pass

    def run(self) -> None:
        """A timer fires when it is due in real time, or sooner once nothing else is running."""
        with self._changed:
            while self._running or self._timers:
                due_in = self._timers[0][0] - time.monotonic() if self._timers else self._timeout
                if self._timers and (due_in <= 0 or not self._running):
                    self.spawn(self._timers.pop(0)[1])
                elif not self._changed.wait(due_in) and not self._timers:
                    raise Hang(
                        f"The scenario hangs: {self._running[0].title} has not ended in "
                        f"{self._timeout:g} s. If it is just slow, raise --timeout."
                    )

    def _live(self, actor: Actor) -> None:
        try:
            actor.body()
        finally:
            with self._changed:
                self._running.remove(actor)
                self._changed.notify()


def on_new_thread(work: Callable[[], None]) -> None:
    """It is a daemon, so a script that hangs cannot keep the process alive."""
    threading.Thread(target=contextvars.Context().run, args=(work,), daemon=True).start()


class Threads:
    """Threads that outlive a schedule, since starting one costs as much as several steps."""

    def __init__(self) -> None:
        self._idle: list[_Inbox] = []
        self._all: list[_Inbox] = []

    def run(self, work: Callable[[], None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            self._all.append(inbox)
            on_new_thread(lambda: self._serve(inbox))
        inbox.put(work)

    def close(self) -> None:
        for inbox in self._all:
            inbox.put(None)

    def _serve(self, inbox: _Inbox) -> None:
        while work := inbox.get():
            contextvars.Context().run(work)
            self._idle.append(inbox)
