"""The `race` fixture: a request and its jobs in every order, with a check after each."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence

from racekit.errors import RacekitError
from racekit.findings import timeline_lines
from racekit.lab.exploration import every_schedule
from racekit.lab.faults import NONE, Fault
from racekit.lab.scheduling.problems import NotApplicable, Problem, TooManySchedules
from racekit.lab.scheduling.scheduler import DEFAULT_TIMEOUT
from racekit.lab.scheduling.tokens import Token
from racekit.probes import context
from racekit.prove.app.experiment import AppExperiment, supported_fault
from racekit.prove.app.stage import open_stage
from racekit.prove.app.trial import Application, AppTrial, Callback
from racekit.prove.databases import CannotProve
from racekit.prove.real_worker import refuse_real_workers
from racekit.rule.project import Project


class RaceFound(AssertionError):
    def __init__(self, message: str, token: str) -> None:
        super().__init__(message)
        self.token = token


def race(
    project: Project,
    action: Callback | Sequence[Callback],
    check: Callback,
    *,
    faults: Sequence[str] = (),
    reset: Callback = lambda: None,
    replay: str | None = None,
    max_schedules: int = 500,
    timeout: float = DEFAULT_TIMEOUT,
) -> int:
    """Returns how many schedules passed the check. Raises `RaceFound` at the first that fails."""
    __tracebackhide__ = True
    application = Application(action, check, reset)
    _require("faults", faults, isinstance(faults, Iterable), "a list of names")
    _require("replay", replay, isinstance(replay, str | None), "a token")
    _require("max_schedules", max_schedules, _is_positive(max_schedules), "a number above 0")
    _require("timeout", timeout, _is_positive(timeout), "a number of seconds above 0")
    names = [faults] if isinstance(faults, str) else faults
    chosen = list(dict.fromkeys([NONE, *map(supported_fault, names)]))
    token = None if replay is None else Token.parse(replay)
    try:
        _require_real_commits()
        refuse_real_workers()
        with open_stage() as stage:
            experiment = AppExperiment(application, stage, project, timeout)
            rehearsal = experiment.rehearse()
            _assert_holds(rehearsal, "The check fails even when the jobs run after the request")
            passed = 0
            for trial in _schedules(experiment, token, chosen, max_schedules):
                _assert_holds(trial, "The check fails in this order")
                passed += 1
            return passed
    except TooManySchedules as stop:
        sampled = f", and in {stop.sampled} likely and random ones" if stop.sampled else ""
        reason = (
            f"it has over {max_schedules} orders. The check held in those{sampled}. "
            "Raise max_schedules"
        )
    except (CannotProve, NotApplicable, Problem) as obstacle:
        reason = str(obstacle)
    raise RacekitError(f"race cannot explore this: {reason}")


def _schedules(
    experiment: AppExperiment, token: Token | None, faults: Sequence[Fault], limit: int
) -> Iterator[AppTrial]:
    if token:
        yield experiment.replay(token)
    else:
        for fault in faults:
            yield from every_schedule(experiment.new_trial, fault, limit)


def _assert_holds(trial: AppTrial, headline: str) -> None:
    __tracebackhide__ = True
    if (error := trial.judge.failure) is None:
        return
    lines, token = timeline_lines(trial.story().moments), str(trial.schedule().token)
    ending = [f"{type(error).__name__}: {error}", f"Repeat it with replay={token!r}"]
    raise RaceFound("\n".join([f"{headline}:", *lines, *ending]), token) from error


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value > 0


def _require(argument: str, value: object, fits: bool, words: str) -> None:
    if not fits:
        raise RacekitError(f"race needs {words} as {argument}, not {value!r:.60}.")


def _require_real_commits() -> None:
    django = sys.modules.get("django.db")
    aliases = django.connections.all(initialized_only=True) if django else ()
    wrapped = any(connection.in_atomic_block for connection in aliases)
    # A session that has only read has begun its connection's transaction, which is no wrapper.
    if wrapped or any(
        each.has_written or (each.root.origin.explicit and not each.link.subordinate)
        for each in context.open_transactions()
    ):
        raise CannotProve(
            "the test is inside a transaction, so no other connection sees its rows. Commit first, "
            "and use no wrapper: in Django, the transactional_db fixture"
        )
