"""Threads that outlive a schedule, since starting one costs as much as several steps."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from queue import SimpleQueue

_Inbox = SimpleQueue[Callable[[], None] | None]


class Threads:
    """They are daemons, so a script that hangs cannot keep the process alive."""

    def __init__(self) -> None:
        self._idle: list[_Inbox] = []
        self._all: list[_Inbox] = []

    def run(self, work: Callable[[], None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            self._all.append(inbox)
            threading.Thread(target=self._serve, args=(inbox,), daemon=True).start()
        inbox.put(work)

    def close(self) -> None:
        for inbox in self._all:
            inbox.put(None)

    def _serve(self, inbox: _Inbox) -> None:
        while work := inbox.get():
            contextvars.Context().run(work)
            self._idle.append(inbox)
