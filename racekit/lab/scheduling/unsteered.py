"""Runs the same actors with nobody steering, to see how often the bug shows by itself."""

from __future__ import annotations

import threading
import time

from racekit.lab.scheduling.problems import Hang
from racekit.lab.scheduling.scheduler import Actor
from racekit.lab.scheduling.steps import Footprint, Step
from racekit.lab.scheduling.threads import Start


class Unsteered:
    def __init__(self, start: Start, timeout: float) -> None:
        self.taken: list[Step] = []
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
