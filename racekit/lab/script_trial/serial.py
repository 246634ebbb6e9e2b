"""A script's serial runs, in which nothing overlaps. Every other run is measured against them."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import psycopg

from racekit.errors import RacekitError
from racekit.lab.faults import Fault, Injector
from racekit.lab.scenario import ScriptError, failure
from racekit.lab.scheduling.problems import Problem
from racekit.lab.scheduling.search import Ready
from racekit.lab.scheduling.steps import Step
from racekit.lab.script_trial.checking import in_words
from racekit.lab.script_trial.endings import Ending, Noise, Tables, contrast
from racekit.lab.script_trial.judge import Record, Usual
from racekit.lab.script_trial.runtime import Conditions, Results, ScriptRuntime
from racekit.lab.script_trial.trial import ScriptTrial
from racekit.lab.setup.environment import Environment
from racekit.lab.strategies import Strategy

MOST_ORDERS = 120
_DIRECT = Strategy()
_CLOCK_OR_ID = re.compile(r"b'[-+:. T0-9a-f]+'")


@dataclass(frozen=True)
class _Workload:
    requests: int
    absent: frozenset[str] = frozenset()
    strategy: Strategy = _DIRECT
    faults: tuple[tuple[Fault, str], ...] = ()


@dataclass(frozen=True)
class _Run:
    trial: ScriptTrial
    order: tuple[str, ...]
    ending: Ending
    others: list[tuple[str, ...]]
    """The beginnings of the orders that branch off this one."""


class SerialRuns:
    """Two are made at once. More are made only when an ending matches none so far."""

    def __init__(self, env: Environment, timeout: float) -> None:
        """Refuses a script that is wrong even with no race."""
        self._env, self._timeout = env, timeout
        env.reset(_DIRECT)
        self._tables = Tables(env)
        self._noise = Noise(self._tables.first_rows)
        self._runs: dict[_Workload, dict[tuple[str, ...], _Run]] = {}
        self._studied: set[tuple[_Workload, Ending]] = set()
        self._own = _Workload(len(env.script.scenario.requests))
        self._validated = False
        first = self._run(self._own)
        self._validate(first.trial)
        self._validated = True
        again = self._play(self._own, first.order)
        self._noise.learn(first.ending, again.ending)
        self.results = self._steady(first.trial.results, again.trial.results)

    def ending_of(self, trial: ScriptRuntime) -> Ending:
        return self._tables.ending(trial.sent)

    def usual(self, requests: int) -> Usual:
        # The script's declarations and its check speak of its own requests, not of extra copies.
        if requests <= self._own.requests:
            return Usual()
        trial = self._run(_Workload(requests)).trial
        return Usual(trial.judge.most_effects(), trial.check_error is None)

    def difference(self, trial: ScriptRuntime) -> str | None:
        """None if some serial run ends as the trial that has just been played."""
        ending = self.ending_of(trial)
        if not ending and len(trial.failed_requests) == trial.requests:
            return None
        workloads = self._like(trial)
        known = (run for workload in workloads for run in self._known(workload))
        if any(self._same(ending, run.ending) for run in known):
            return None
        # The order in which the actors ended, or began, is the likeliest to end alike.
        actors = [step.actor for step in trial.steps]
        hints = tuple(dict.fromkeys(actors[::-1]))[::-1], tuple(dict.fromkeys(actors))
        for workload in workloads:
            hinted = (self._run(workload, hint) for hint in hints)
            for run in itertools.chain(hinted, self._every_order(workload)):
                if not self._same(ending, run.ending):
                    self._study(workload, run)
                if self._same(ending, run.ending):
                    return None
        # A clock that counts whole seconds may have moved on since the first runs.
        first = self._run(workloads[0])
        self._noise.learn(first.ending, self._play(workloads[0], first.order).ending)
        endings = [self._noise.without(run.ending) for run in self._known(workloads[0])]
        ending = self._noise.without(ending)
        return None if ending in endings else contrast(ending, endings)

    def _like(self, trial: ScriptRuntime) -> list[_Workload]:
        """A request that failed may have done all, nothing, or what it does when it fails alone."""
        whole = _Workload(trial.requests)
        workloads = [whole]
        if trial.judge.undelivered:
            return workloads
        if trial.failed_requests:
            workloads.append(replace(whole, absent=frozenset(trial.failed_requests)))
        # A fault that strikes a worker or a relay must not change the ending at all.
        struck = trial.injector.struck.items()
        if faults := tuple(pair for pair in struck if re.fullmatch(r"request(_\d+)+", pair[1])):
            workloads.append(replace(whole, strategy=trial.conditions.strategy, faults=faults))
        return workloads

    def _same(self, one: Ending, other: Ending) -> bool:
        return one == other or self._noise.without(one) == self._noise.without(other)

    def _study(self, workload: _Workload, run: _Run) -> None:
        """Run it again, and with each sequence moved on, to see which values mean nothing."""
        if (key := (workload, self._noise.without(run.ending))) in self._studied:
            return
        self._studied.add(key)
        again = self._play(workload, run.order)
        sequences = self._tables.used_sequences()
        self._noise.learn(run.ending, again.ending)
        for sequence in sequences:
            # A script may count on the numbers that a sequence gives. Then they are no noise.
            with suppress(RacekitError, Problem, psycopg.DataError):
                moved = self._play(workload, run.order, sequence)
                self._noise.learn(again.ending, moved.ending, shifted=True)
        self._studied.add((workload, self._noise.without(run.ending)))

    def _known(self, workload: _Workload) -> list[_Run]:
        return list(self._runs.get(workload, {}).values())

    def _every_order(self, workload: _Workload) -> Iterator[_Run]:
        waiting: list[tuple[str, ...]] = [()]
        for start in itertools.islice(waiting, MOST_ORDERS):
            yield (run := self._run(workload, start))
            waiting += [other for other in run.others if len(other) > len(start)]

    def _run(self, workload: _Workload, order: tuple[str, ...] = ()) -> _Run:
        runs = self._runs.setdefault(workload, {})
        if order not in runs:
            runs[order] = self._play(workload, order)
        return runs[order]

    def _play(self, workload: _Workload, order: Sequence[str], shifted: str | None = None) -> _Run:
        """Each actor runs as far as it can. Those in `order` go first, once they are there."""
        begun: list[str] = []
        others: list[tuple[str, ...]] = []

        def choose(ready: Ready, taken: Sequence[Step]) -> str:
            if taken and taken[-1].actor in ready:
                return taken[-1].actor
            chosen = next(actor for actor in (*order, *ready) if actor in ready)
            others.extend((*begun, actor) for actor in ready if actor != chosen)
            begun.append(chosen)
            return chosen

        conditions = Conditions(
            workload.strategy,
            self._timeout,
            requests=workload.requests,
            validated=self._validated,
            absent=workload.absent,
            shifted=shifted,
        )
        trial = ScriptTrial(self._env, conditions, Injector.at(dict(workload.faults)), choose).run()
        return _Run(trial, tuple(begun), self.ending_of(trial), others)

    def _steady(self, first: Results, again: Results) -> Results:
        """What the jobs read, where a column such as now() may have any new value."""
        unsteady = [q for q, answer in first.items() if again.get(q, answer) != answer]
        if not unsteady:
            return first
        self._env.reset(_DIRECT)
        old = self._tables.first_texts()
        loose = (q for q in unsteady if isinstance(first[q], tuple) and isinstance(again[q], tuple))
        return first | {q: _LooseAnswer(first[q], again[q], old) for q in loose}

    def _validate(self, first: ScriptTrial) -> None:
        path, scenario = self._env.script.path, self._env.script.scenario

        def trials() -> Iterator[ScriptTrial]:
            return (run.trial for run in self._every_order(self._own))

        # One request may rightly refuse to follow another, so it need only work in some order.
        for name, error in first.failed_requests.items():
            if error and all(name in trial.failed_requests for trial in trials()):
                raise failure(path, "the request failed", error)
        for record in first.judge.records:
            if record.error and record.committed:
                what = f"{record.job.name} failed even after the commit"
                raise failure(path, what, record.error)
        for record in first.judge.records:
            complaint = _mismatch(record, written=first.judge.could_be_met(record))
            if complaint and not (self._own.requests > 1 and _fits_once(record, trials())):
                raise ScriptError(f"{path.name}: {complaint}")
        if wrong := first.check_error:
            # Several requests can break a check just by following each other. That is a finding.
            if not isinstance(wrong, AssertionError) and all(t.check_error for t in trials()):
                raise failure(path, "the check cannot run", wrong)
            if self._own.requests == 1 and all(trial.check_error for trial in trials()):
                raise ScriptError(
                    f"{path.name}: the check fails even when nothing overlaps, so it can tell "
                    f"nothing about a race: {in_words(self._env, wrong)}"
                )
        if self._own.requests == 1 and not first.judge.records:
            raise ScriptError(
                f"{path.name}: the request enqueued no job, so there is nothing to race. Call "
                "enqueue(job, key) where the application hands the job to its queue."
            )
        declared = [record for record in first.judge.records if record.job.changes]
        # No job could read an old state, so every order would pass for clean.
        if declared and not scenario.checks and not any(map(first.judge.was_written, declared)):
            raise ScriptError(
                f"{path.name}: {declared[0].job.name} depends on {declared[0].entity} becoming "
                f"{declared[0].watch.needed}, but it is so from the start, and nothing is left to "
                "race. Name in depends_on what the request changes."
            )


class _LooseAnswer:
    """Equals a statement's answer if the two differ only in fresh times and ids."""

    def __init__(self, first: Any, again: Any, old: set[str]) -> None:
        self._old = old
        columns = zip(zip(*first[1], strict=True), zip(*again[1], strict=True), strict=False)
        self._loose = {n for n, (one, other) in enumerate(columns) if set(one) != set(other)}
        self._answer = self._blurred(first)

    def __eq__(self, answer: object) -> bool:
        return isinstance(answer, tuple) and self._blurred(answer) == self._answer

    def __hash__(self) -> int:
        return hash(self._answer[0])

    def _blurred(self, answer: Any) -> tuple[object, Counter[tuple[str, ...]]]:
        def cell(number: int, text: str) -> str:
            # A value from the first rows, such as an old updated_at, is the old state itself.
            fresh = number in self._loose and text not in self._old
            return "*" if fresh and _CLOCK_OR_ID.fullmatch(text) else text

        return answer[0], Counter(tuple(itertools.starmap(cell, enumerate(r))) for r in answer[1])


def _fits_once(record: Record, trials: Iterator[ScriptTrial]) -> bool:
    """Whether the job has its effects in some order. In another, a request may undo its cause."""
    return any(
        other.job is record.job and other.committed and not other.missing
        for trial in trials
        for other in trial.judge.records
    )


def _mismatch(record: Record, *, written: bool) -> str | None:
    name, entity = record.job.name, record.entity
    if record.job.changes and not record.committed and not written:
        return (
            f"{name} depends on {entity} becoming {record.watch.needed}, but that row stayed "
            f"{' and '.join(sorted(record.old_states))}. Check depends_on, and that the job's "
            "first argument is the row's key."
        )
    if record.effect_lost:
        return (
            f"even when it runs after the commit, {record.subject} does not have the effect "
            f'"{record.missing[0]}". Check the job and its effects.'
        )
    return None
