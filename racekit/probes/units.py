"""The request, job or test that the running code belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from racekit.probes import stream

if TYPE_CHECKING:
    from racekit.probes.publications import Publication
    from racekit.probes.transactions import Transaction


@dataclass(eq=False, slots=True)
class Unit:
    kind: Literal["request", "job", "test", "fixture"]
    job: Publication | None = None
    """For a job: what is being run."""
    attempt: int = 1
    error: BaseException | None = None
    """A probe sets this where its library catches the job's exception."""
    finished: bool = False
    transactions: list[Transaction] = field(default_factory=list)
    """Those that its asyncio tasks have open."""
    on_finish: dict[object, Callable[[], None]] = field(default_factory=dict)
    """What to call as it ends, by whom it is for."""
    work: Any = None
    """What the recorder keeps about it."""


_entered: ContextVar[Unit | None] = ContextVar("racekit_unit", default=None)
_ambient: Unit | None = None


def current() -> Unit | None:
    return _entered.get() or _ambient


def ambient() -> Unit | None:
    return _ambient


@contextmanager
def entering(unit: Unit | None) -> Iterator[None]:
    """Continue a unit on this thread."""
    token = _entered.set(unit)
    try:
        yield
    finally:
        _entered.reset(token)


def entered() -> Unit | None:
    return _entered.get()


@contextmanager
def running(unit: Unit) -> Iterator[Unit]:
    token = _entered.set(unit)
    for listener in stream.listeners:
        listener.on_start(unit)
    try:
        yield unit
    except BaseException as error:
        unit.error = error
        raise
    finally:
        for callback in tuple(unit.on_finish.values()):
            callback()
        unit.finished = True
        for listener in stream.listeners:
            listener.on_finish(unit)
        unit.error = None
        _entered.reset(token)


@contextmanager
def everywhere(unit: Unit) -> Iterator[Unit]:
    """Make `unit` the home of all code, on any thread, that is not in a request or a job."""
    global _ambient
    outer, _ambient = _ambient, unit
    try:
        yield unit
    finally:
        _ambient, unit.finished = outer, True


def as_request(original: Any) -> Any:
    def handle(*args: Any, **kwargs: Any) -> Any:
        with running(Unit("request")):
            return original(*args, **kwargs)

    return handle


def as_async_request(original: Any) -> Any:
    async def handle(*args: Any, **kwargs: Any) -> Any:
        with running(Unit("request")):
            return await original(*args, **kwargs)

    return handle
