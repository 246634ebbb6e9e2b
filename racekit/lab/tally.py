"""Sums finished trials up into an outcome."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from racekit.findings import Kind
from racekit.lab.faults import BrokerDown, Fault
from racekit.lab.outcomes import Outcome, Verdict, Witness, severity
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.problems import BrokenRequest, Problem
from racekit.lab.scheduling.tokens import Token
from racekit.lab.scripts import describe, failure
from racekit.lab.strategies.base import NotApplicable
from racekit.lab.trials.ledger import Record
from racekit.lab.trials.trial import Trial


class Tally:
    """Counts schedules, and keeps the shortest for each verdict."""

    def __init__(self) -> None:
        self.outcome = Outcome()
        self._request_failure: str | None = None
        self._request_ended = False
        self._shortest: dict[tuple[object, ...], tuple[tuple[int, int], Witness]] = {}

    def add(self, trial: Trial) -> None:
        outcome, steps = self.outcome, trial.scheduler.taken
        kinds = {record.kind for record in trial.ledger.records if record.kind}
        outcome.schedules += 1
        if isinstance(trial.request_error, Exception) and not self._request_failure:
            path = trial.bench.script.path
            self._request_failure = str(failure(path, "the request failed", trial.request_error))
        self._request_ended |= not isinstance(trial.request_error, Exception)
        outcome.tally.update(kinds)
        outcome.harmful += bool(kinds - {Kind.LATENT})
        outcome.example = outcome.example or token_of(trial)
        length = len(steps), sum(a.actor != b.actor for a, b in itertools.pairwise(steps))
        for record in trial.ledger.records:
            if record.kind is Kind.DUPLICATE:
                outcome.repeats_in_database |= record.repeated_in_database
            key = record.kind, record.effect_lost, record.repeated_in_database
            if verdict_matters(record) and (
                key not in self._shortest or length < self._shortest[key][0]
            ):
                self._shortest[key] = length, Witness(verdict_of(record), token_of(trial))
                witnesses = (witness for _, witness in self._shortest.values())
                outcome.witnesses = sorted(witnesses, key=lambda w: severity(w.verdict))

    def require_a_schedule(self, fault: Fault) -> None:
        if self.outcome.schedules == 0:
            raise NotApplicable(f"the fault {fault.name} needs {fault.needs}")

    @contextmanager
    def catching_problems(self) -> Iterator[None]:
        try:
            yield
        except NotApplicable as reason:
            self.outcome = Outcome(not_applicable=str(reason))
        except Problem as problem:
            self.outcome.problem, self.outcome.exhausted = problem, False
        else:
            self._check_request()

    def _check_request(self) -> None:
        """A request that always fails commits nothing, which must not pass for clean."""
        if self._request_failure and not self._request_ended and not self.outcome.anomalies:
            self.outcome.exhausted = False
            self.outcome.problem = BrokenRequest(
                "The request never reached its end under these settings, so nothing was tested. "
                + self._request_failure
            )


def verdict_matters(record: Record) -> bool:
    # A job whose own enqueue was refused has failed in the open, and is no race.
    return bool(record.kind or (record.effect_lost and not isinstance(record.error, BrokerDown)))


def verdict_of(record: Record) -> Verdict:
    return Verdict(
        kind=record.kind,
        job=record.job.name,
        job_id=record.id,
        entity=record.entity,
        effect_lost=record.effect_lost,
        needed=record.watch.needed,
        saw=record.saw_old,
        missing=record.missing,
        repeated=record.repeated,
        repeated_in_database=record.repeated_in_database,
        happened=tuple(+record.effects),
        raised=describe(record.error) if record.error else None,
        opened_at=record.opened_at,
        enqueued_at=record.enqueued_at,
        read_at=record.read_at,
    )


def token_of(trial: Trial) -> Token | None:
    steps, injector = trial.scheduler.taken, trial.injector
    if not steps:
        return None
    return Token(
        trial.conditions.strategy.name,
        # One that never struck has still shaped the steps, by its savepoint or its replica.
        tuple((fault.name, injector.struck.get(fault, "")) for fault in injector.faults),
        trial.bench.isolation,
        tokens.turns(steps, trial.actors),
        tokens.digest(steps),
        trial.conditions.requests,
    )
