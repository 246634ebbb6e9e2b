"""The unit of work that the running code belongs to: a request, a job, a test or a fixture.

A request or a job is entered by the thread or task that runs it. A test or a fixture is ambient:
it takes in all code, on any thread, that is in no request or job. A `no_enqueue_in_transaction`
block is a test that is entered, so that two of them can run side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from racekit.probes import stream

if TYPE_CHECKING:
    from racekit.probes.publications import Publication
    from racekit.probes.transactions import Transaction


class _State(Protocol):
    def __init__(self, unit: Unit) -> None: ...


State = TypeVar("State", bound=_State)


class Unit:
    error: BaseException | None = None
    """A probe sets this where its library catches the job's exception."""
    finished = False
    interrupted: Unit | None = None
    """For a block: the request or job around it. For an ambient unit: the block around it."""

    def __init__(
        self,
        kind: Literal["request", "job", "test", "fixture"],
        job: Publication | None = None,
        attempt: int = 1,
    ) -> None:
        self.kind, self.job, self.attempt = kind, job, attempt
        outer = current()
        self.test: Unit | None = outer.test if outer and outer.kind in _WORK else outer
        """The nearest test, fixture or block in which it began."""
        self.transactions: list[Transaction] = []
        """Those that its asyncio tasks have open."""
        self.on_finish: dict[object, Callable[[], None]] = {}
        """What to call as it ends, by whom it is for."""
        self._states: dict[type, Any] = {}

    def state(self, kind: type[State]) -> State:
        """A listener's own record of this unit, which lasts as long as any code is still in it."""
        return self._states.get(kind) or self._states.setdefault(kind, kind(self))  # type: ignore[no-any-return]

    def state_so_far(self, kind: type[State]) -> State | None:
        return self._states.get(kind)


_WORK = ("request", "job")
_entered: ContextVar[Unit | None] = ContextVar("racekit_unit", default=None)
_ambient: tuple[Unit, ...] = ()
"""The last one is in force."""

innermost = _entered.get


def current() -> Unit | None:
    return _entered.get() or (_ambient[-1] if _ambient else None)


def entered() -> Unit | None:
    """The request or job that the running code is in."""
    unit = _entered.get()
    return unit.interrupted if unit and unit.kind == "test" else unit


@contextmanager
def entering(unit: Unit | None) -> Iterator[None]:
    """Continue a unit on this thread."""
    # No token is used, since an async fixture may leave the block from another context.
    outer = _entered.get()
    _entered.set(unit)
    try:
        yield
    finally:
        _entered.set(outer)


@contextmanager
def running(unit: Unit) -> Iterator[Unit]:
    """The block is a request or a job."""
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


def begin_ambient(unit: Unit) -> Unit:
    global _ambient
    _ambient += (unit,)
    # A fixture may hold a block open around its test, which is still a unit of its own.
    if (block := _entered.get()) and block.kind == "test":
        unit.interrupted = block
        _entered.set(None)
    return unit


def end_ambient(unit: Unit) -> None:
    global _ambient
    at = _ambient.index(unit)
    _ambient, unit.finished = _ambient[:at] + _ambient[at + 1 :], True
    if unit.interrupted and not unit.interrupted.finished:
        _entered.set(unit.interrupted)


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
