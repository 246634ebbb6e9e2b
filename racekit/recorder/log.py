"""Numbers each line within its process, and hands it to `logging`."""

from __future__ import annotations

import functools
import itertools
import json
import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar, cast

from racekit.events import TRACE_VERSION, Event, EventKind

Method = TypeVar("Method", bound=Callable[..., None])
_warned: set[str] = set()


class Line(NamedTuple):
    """An event that has no place in the log yet."""

    kind: EventKind
    time: float
    fields: Mapping[str, Any]


class Process:
    def __init__(self) -> None:
        # Process ids repeat, in containers above all.
        self.name = f"{os.getpid()}-{os.urandom(6).hex()}"
        self.host = socket.gethostname()
        self.numbers = itertools.count(1)


# Not a thread-local: one made before gevent patches `threading` is shared by all greenlets.
_is_logging: ContextVar[bool] = ContextVar("racekit_logging", default=False)
is_logging = _is_logging.get
"""Whether a handler is running. Its own queries and enqueues would be logged without end."""


class Log:
    def __init__(self, setup: Callable[[], Mapping[str, object]]) -> None:
        self._setup = setup
        self._processes: dict[int, Process] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._processes.clear)

    def process(self) -> Process:
        # By process id too, since a server written in C may fork without telling Python.
        pid = os.getpid()
        return self._processes.get(pid) or self._processes.setdefault(pid, Process())

    def write(self, line: Line, transaction: str | None = None) -> None:
        header = self._header(line.time)
        _emit(Event(line.kind, transaction=transaction, **header, **line.fields).to_json())

    def notice(self, event: str, **fields: object) -> None:
        """A line about the recorder itself."""
        _emit(_notice(event, self._header(time.time()), fields))

    def _header(self, when: float) -> dict[str, Any]:
        process = self.process()
        stamp = datetime.fromtimestamp(when, UTC).isoformat(timespec="microseconds")
        header = {"process": process.name, "seq": 1, "time": stamp, "host": process.host}
        # The setup waits for the first event: a settings file has not been applied at record().
        if (seq := next(process.numbers)) == 1:
            _emit(_notice("setup", header, self._setup()))
            _warn_if_lines_are_dropped()
            seq = next(process.numbers)
        return header | {"seq": seq}


def contained(method: Method) -> Method:
    """Let no error of the recorder's reach the application, and ignore a handler's own work."""

    @functools.wraps(method)
    def call(*args: Any) -> None:
        try:
            if not is_logging():
                method(*args)
        except Exception as error:
            warn_once(error, method.__name__)

    return cast(Method, call)


def warn_once(error: Exception, where: str) -> None:
    warn_once_that(f"racekit could not record an event: {type(error).__name__} in {where}")


def warn_once_that(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warn(message)


def warn(message: str) -> None:
    _emit(message, logging.WARNING)


def _notice(event: str, header: Mapping[str, object], fields: Mapping[str, object]) -> str:
    return json.dumps({"racekit": TRACE_VERSION, "event": event, **header, **fields}, default=str)


def _emit(text: str, level: int = logging.INFO) -> None:
    token = _is_logging.set(True)
    try:
        with suppress(Exception):
            # Not made before it is needed, or `disable_existing_loggers` would silence it.
            logger = logging.getLogger("racekit")
            if logger.level == logging.NOTSET:
                logger.setLevel(logging.INFO)
            if logger.hasHandlers():
                logger.log(level, text)
            elif logger.isEnabledFor(level):
                sys.stderr.write(f"{text}\n")
    finally:
        _is_logging.reset(token)


def _warn_if_lines_are_dropped() -> None:
    logger = logging.getLogger("racekit")
    levels, each = [], cast(logging.Logger | None, logger)
    while each:
        levels += [handler.level for handler in each.handlers]
        each = each.parent if each.propagate else None
    if logger.level > logging.INFO or (levels and min(levels) > logging.INFO):
        warn_once_that(
            "racekit's lines are being dropped. They are at level INFO, so give the logger "
            '"racekit" a handler that takes INFO.'
        )
