"""What a scenario script declares, and the error for a script that cannot be run.

A script has tables, requests, their jobs and what they should achieve.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from racekit.errors import RacekitError

if TYPE_CHECKING:
    from psycopg import Connection

Function = TypeVar("Function", bound=Callable[..., object])

PRESENT, MISSING = "present", "missing"
MOST_REQUESTS = 9


class ScriptError(RacekitError):
    """A scenario script cannot be run as it is."""


class _Anything:
    def __repr__(self) -> str:
        return "ANYTHING"


ANYTHING = _Anything()
"""The `to` of a change that names no new value. None is a value: it means NULL."""


@dataclass(frozen=True)
class Change:
    """A change that a job depends on, in the row whose `key` the job's first arguments give.

    `Change("orders", "status", to="paid")` is an update, `Change("orders", "status")` one to any
    new value, `Change("users")` an insert, and `Change("users", deleted=True)` a delete.
    """

    table: str
    column: str | None = None
    _: KW_ONLY
    to: object = ANYTHING
    key: str | Sequence[str] = "id"
    deleted: bool = False
    argument: int = 1
    """Which of the job's arguments the key starts at."""

    def __post_init__(self) -> None:
        _need_name(self.table, 'Change needs the name of a table, as in Change("orders")')
        if self.column is not None:
            _need_name(self.column, 'Change takes one column, as in Change("orders", "status")')
        elif self.to is not ANYTHING and self.to is not None:
            raise ScriptError('to= needs a column, as in Change("orders", "status", to="paid")')
        if self.deleted not in (True, False) or (self.deleted and self.column):
            raise ScriptError('a delete is written Change("users", deleted=True), with no column')
        if not isinstance(self.argument, int) or self.argument < 1:
            raise ScriptError("argument= counts the job's arguments from 1, as in argument=2")
        _key_columns(self.key)

    @property
    def keys(self) -> tuple[str, ...]:
        return _key_columns(self.key)


class Row:
    """An effect in the database: one row of `table` with the job's `key` and these values."""

    def __init__(self, table: str, /, key: str | Sequence[str] = "id", **values: object) -> None:
        _need_name(table, 'Row needs the name of a table, as in Row("receipts")')
        self.table, self.keys, self.values = table, _key_columns(key), values
        self.label = " ".join([f"{table} row", *(f"{k}={v}" for k, v in values.items())])


class Sent:
    """An effect outside the database: one `job.send(channel, ...)` with these values."""

    def __init__(self, channel: str, /, **values: object) -> None:
        _need_name(channel, 'Sent needs the name of a channel, as in Sent("mail")')
        self.channel, self.values = channel, values
        self.label = self.label_of(values)

    def label_of(self, message: dict[str, object]) -> str:
        return " ".join([self.channel, *(f"{name}={message.get(name)}" for name in self.values)])


class Message(dict[str, Any]):
    """What one `job.send(channel, **message)` sent, as a check gets it."""

    channel: str


@dataclass(frozen=True, eq=False)
class DeclaredJob:
    function: Callable[..., object]
    changes: tuple[Change, ...]
    effects: tuple[Row | Sent, ...]

    @property
    def name(self) -> str:
        return self.function.__name__


@dataclass(frozen=True)
class JobContext:
    """A job's first parameter. Its transaction commits when it returns, unless it raises."""

    read: Connection[Any]
    write: Connection[Any]
    send: Callable[..., None]
    """`send(channel, **message)` stands for mail, HTTP or anything that cannot be rolled back."""
    enqueue: Callable[..., None]


class Scenario:
    """`setup` creates the tables and their first rows: SQL, or paths of SQL files, in order."""

    def __init__(self, setup: str | PathLike[str], *more: str | PathLike[str]) -> None:
        if not all(isinstance(part, str | PathLike) for part in (setup, *more)):
            raise ScriptError('Scenario needs SQL or a path, as in Scenario(Path("schema.sql"))')
        self.setup = (setup, *more)
        self.requests: list[Callable[..., object]] = []
        self.jobs: dict[object, DeclaredJob] = {}
        self.checks: list[Callable[..., object]] = []

    @overload
    def request(self, function: Function, /) -> Function: ...
    @overload
    def request(self, /, *, times: int = 1) -> Callable[[Function], Function]: ...
    def request(self, function: Any = None, /, *, times: int = 1) -> Any:
        """Mark `function(db, enqueue)` as a request. All run at once, each `times` times."""
        if type(times) is not int or times < 1:
            raise ScriptError(f"times= is a whole number, as in times=2, and got {times!r}")

        def register(function: Function) -> Function:
            _need_function(function, "@scenario.request or @scenario.request(times=2)")
            _need_parameters(function, "db", "enqueue")
            if len(self.requests) + times > MOST_REQUESTS:
                raise ScriptError(f"a scenario has at most {MOST_REQUESTS} requests at once")
            self.requests += [function] * times
            return function

        return register if function is None else register(function)

    def check(self, function: Function | None = None, /) -> Function:
        """Mark `function(db, sent)` as a check of the final rows and of the messages sent."""
        _need_function(function, "@scenario.check, with no brackets")
        assert function is not None
        _need_parameters(function, "db", "sent")
        self.checks.append(function)
        return function

    @overload
    def job(self, function: Function, /) -> Function: ...
    @overload
    def job(
        self, /, *, depends_on: Change | Sequence[Change] = (), effects: Sequence[Row | Sent] = ()
    ) -> Callable[[Function], Function]: ...
    def job(
        self,
        function: Any = None,
        /,
        *,
        depends_on: Change | Sequence[Change] = (),
        effects: Sequence[Row | Sent] = (),
    ) -> Any:
        """Mark `function(job, key, ...)` as a job that `enqueue(function, key, ...)` runs."""
        changes: tuple[Any, ...] = (
            tuple(depends_on) if isinstance(depends_on, list | tuple) else (depends_on,)
        )
        if not all(isinstance(change, Change) for change in changes):
            raise ScriptError('depends_on needs a Change, as in Change("orders", "status", to="x")')
        if not isinstance(effects, list | tuple) or not all(
            isinstance(effect, Row | Sent) for effect in effects
        ):
            raise ScriptError('effects needs a list of Row and Sent, as in [Sent("mail")]')

        def register(function: Function) -> Function:
            _need_function(function, "@scenario.job or @scenario.job(depends_on=..., effects=...)")
            self.jobs[function] = DeclaredJob(function, changes, tuple(effects))
            return function

        return register if function is None else register(function)


def _need_name(value: object, advice: str) -> None:
    if not isinstance(value, str) or not value:
        raise ScriptError(f"{advice}, and got {value!r}")


def _key_columns(key: object) -> tuple[str, ...]:
    columns = tuple(key) if isinstance(key, list | tuple) and key else (key,)
    for column in columns:
        _need_name(column, 'key= names columns, as in key="id" or key=("plan_id", "seat")')
    return tuple(map(str, columns))


def _need_function(function: Any, usage: str) -> None:
    if not callable(function) or not hasattr(function, "__name__"):
        raise ScriptError(f"write {usage} above a function")
    unfit = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(test(function) for test in unfit):
        raise ScriptError(f"{function.__name__} must be a plain function, with no async or yield")


def _need_parameters(function: Callable[..., object], *names: str) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*names)
    except TypeError:
        name = function.__name__
        raise ScriptError(f"{name} must be defined as {name}({', '.join(names)})") from None


def failure(path: Path, what: str, error: BaseException) -> ScriptError:
    """An exception from a script, as a message that shows the script's own line."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    where = f"{path.name}:{frames[-1].lineno}" if frames else path.name
    cause = error if isinstance(error, RacekitError) else f"{what}: {describe(error)}"
    return ScriptError(f"{where}: {cause}" + (f"\n    {frames[-1].line}" if frames else ""))


def describe(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
