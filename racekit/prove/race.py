"""The `race` fixture: a request and its jobs in every order, with a check after each."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import UnionType

from racekit.errors import RacekitError
from racekit.guard.project import Project
from racekit.lab import faults as lab_faults
from racekit.lab.faults import Fault, Injector, fault_named
from racekit.lab.isolation import Isolation
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.problems import Problem
from racekit.lab.scheduling.search import Chooser, Search, one_at_a_time
from racekit.probes import context
from racekit.prove.app_trial import AppTrial
from racekit.prove.bodies import run_to_end
from racekit.prove.databases import CannotProve
from racekit.prove.stage import Stage, open_stage

Callback = Callable[[], object]

_FAULTS = ("rollback", "crash-after-commit", "broker-down", "worker-crash")


class RaceFound(AssertionError):
    def __init__(self, message: str, token: str) -> None:
        super().__init__(message)
        self.token = token


def race(
    project: Project,
    action: Callback,
    check: Callback,
    *,
    faults: Sequence[str] = (),
    reset: Callback = lambda: None,
    replay: str | None = None,
    max_schedules: int = 500,
    timeout: float = 30,
) -> int:
    """Returns how many schedules passed the check. Raises `RaceFound` at the first that fails."""
    __tracebackhide__ = True
    for argument, function in (("action", action), ("check", check), ("reset", reset)):
        _require_function(argument, function)
    _require("faults", faults, Iterable, "a list of names")
    _require("replay", replay, str | None, "a token")
    _require("max_schedules", max_schedules, int | float, "a number")
    chosen = [_supported(name) for name in ([faults] if isinstance(faults, str) else faults)]
    try:
        _require_real_commits()
        with open_stage() as stage:
            schedules = _Schedules(stage, project, action, reset, timeout)
            schedules.rehearse(check)
            trials = schedules.replay(replay) if replay else schedules.explore(chosen)
            passed = 0
            for passed, trial in enumerate(trials, 1):
                _judge(trial, check)
                if passed > max_schedules:
                    raise CannotProve(f"it has over {max_schedules} orders. Raise max_schedules")
            return passed
    except (CannotProve, Problem) as obstacle:
        raise RacekitError(f"race cannot explore this: {obstacle}") from None


class _Schedules:
    def __init__(
        self, stage: Stage, project: Project, action: Callback, reset: Callback, timeout: float
    ) -> None:
        self._stage, self._project, self._timeout = stage, project, timeout
        self._action, self._reset = action, reset

    def rehearse(self, check: Callback) -> None:
        """Run the jobs after the request, which also fills caches and finds eager jobs."""
        while (trial := self._run(Injector(), one_at_a_time)).met_an_eager_job:
            pass
        if trial.request_error:
            raise trial.request_error
        if len(trial.actors) == 1:
            raise CannotProve("the action enqueued no job that racekit can see")
        _judge(trial, check, "The check fails even when the jobs run after the request")

    def replay(self, text: str) -> Iterator[AppTrial]:
        token = tokens.Token.parse(text)
        injector = Injector.at({fault_named(name): point for name, point in token.faults})
        trial = self._run(injector, tokens.Replay(token))
        if tokens.digest(trial.scheduler.taken) != token.digest:
            raise tokens.WrongToken
        yield trial

    def explore(self, faults: Sequence[Fault]) -> Iterator[AppTrial]:
        points: dict[tuple[Fault, str], None] = {}
        for fault in faults or [lab_faults.NONE]:
            for trial in self._orders(partial(Injector, [fault])):
                points |= dict.fromkeys((fault, point) for point in trial.injector.chances)
                yield trial
            if faults and not any(fault is known for known, _ in points):
                raise CannotProve(f"the fault {fault.name} needs {fault.needs}")
        for fault, point in points:
            yield from self._orders(partial(Injector.at, {fault: point}))

    def _orders(self, injector: Callable[[], Injector]) -> Iterator[AppTrial]:
        search, more = Search(), True
        while more:
            yield (trial := self._run(injector(), search))
            more = search.advance(trial.scheduler.taken)

    def _run(self, injector: Injector, choose: Chooser) -> AppTrial:
        self._stage.reset()
        run_to_end(self._reset)
        trial = AppTrial(self._stage, self._project, injector, choose, self._timeout)
        trial.run(self._action)
        return trial


def _judge(
    trial: AppTrial, check: Callback, headline: str = "The check fails in this order"
) -> None:
    __tracebackhide__ = True
    try:
        if trial.request_error and not trial.injector.struck:
            raise AssertionError(f"the request raised {trial.request_error!r}")
        if (answer := run_to_end(check)) is not None and not answer:
            raise AssertionError(f"the check returned {answer!r}")
    except BaseException as error:
        if not _is_failure(error):
            raise
        steps = trial.scheduler.taken
        struck = tuple((fault.name, point) for fault, point in trial.injector.struck.items())
        turns, digest = tokens.turns(steps, trial.actors), tokens.digest(steps)
        token = str(tokens.Token("app", struck, Isolation.READ_COMMITTED, turns, digest))
        width = max(len(who) for who, _ in trial.timeline)
        lines = [f"  {who:{width}}  {what}" for who, what in trial.timeline]
        ending = [f"{type(error).__name__}: {error}", f"Repeat it with replay={token!r}"]
        raise RaceFound("\n".join([f"{headline}:", *lines, *ending]), token) from error


def _is_failure(error: BaseException) -> bool:
    """What `pytest.fail` and `pytest.raises` raise is no Exception. Its subclass is an xfail."""
    pytest = sys.modules.get("pytest")
    return isinstance(error, Exception) or bool(pytest and type(error) is pytest.fail.Exception)


def _require(argument: str, value: object, kind: type | UnionType, words: str) -> None:
    if not isinstance(value, kind):
        raise RacekitError(f"race needs {words} as {argument}, not {value!r:.60}.")


def _require_function(argument: str, value: object) -> None:
    if not callable(value):
        raise RacekitError(f"race needs a function as {argument}, not {value!r:.60}.")
    if inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value):
        raise RacekitError(f"race needs a function without yield as {argument}, or it never runs.")


def _supported(name: str) -> Fault:
    if name not in _FAULTS:
        raise RacekitError(f"race has no fault {name!r}. Choose from: {', '.join(_FAULTS)}.")
    return fault_named(name)


def _require_real_commits() -> None:
    django = sys.modules.get("django.db")
    aliases = django.connections.all(initialized_only=True) if django else ()
    wrapped = any(connection.in_atomic_block for connection in aliases)
    if wrapped or any(t.has_written or t.root.origin.explicit for t in context.open_transactions()):
        raise CannotProve(
            "the test is inside a transaction, so no other connection sees its rows. Commit first, "
            "and use no wrapper: in Django, the transactional_db fixture"
        )
