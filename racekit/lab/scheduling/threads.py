"""The actors' threads. They are daemons, so a script that hangs cannot keep the process alive."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from queue import SimpleQueue

Start = Callable[[Callable[[], None]], None]
_Inbox = SimpleQueue[Callable[[], None] | None]


def on_new_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=contextvars.Context().run, args=(work,), daemon=True).start()


class Threads:
    """They outlive a schedule, since starting one costs as much as several steps."""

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
