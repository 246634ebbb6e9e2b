"""A finished trial as plain data."""

from __future__ import annotations

from racekit.events import EventKind
from racekit.findings import Certainty, Finding, Kind
from racekit.lab.faults import BrokerDown
from racekit.lab.messages import describe, failure
from racekit.lab.outcomes import (
    LabEvidence,
    LabFinding,
    Schedule,
    Story,
    severity,
)
from racekit.lab.scheduling import tokens
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.narrator import TracingNarrator
from racekit.lab.script_trial.trial import ScriptTrial

_CULPRITS = {
    Kind.EARLY: EventKind.OBSERVED,
    Kind.STALE: EventKind.OBSERVED,
    Kind.LOST: EventKind.ENQUEUE_REQUESTED,
    Kind.DUPLICATE: Kind.DUPLICATE,
}


def schedule_of(trial: ScriptTrial) -> Schedule:
    error, complaint = trial.request_error, None
    # A fault's own error is what the schedule is there to try.
    if isinstance(error, Exception) and not isinstance(error, BrokerDown):
        complaint = str(failure(trial.env.script.path, "the request failed", error))
    return Schedule(_token_of(trial), list(map(_finding_of, trial.judge.records)), complaint)


def story_of(trial: ScriptTrial, narrator: TracingNarrator) -> Story:
    subject = min(trial.judge.records, key=lambda one: severity(_finding_of(one)), default=None)
    mark = ""
    if subject and subject.kind:
        escape = EventKind.PUBLISHED if subject.published else EventKind.EFFECT
        mark = _CULPRITS.get(subject.kind, escape)
    return Story(schedule_of(trial), narrator.timeline(subject, mark), narrator.events)


def _finding_of(record: Record) -> LabFinding:
    evidence = LabEvidence(
        needed=record.watch.needed,
        saw=record.saw_old,
        missing=record.missing,
        repeated=record.repeated,
        repeated_in_database=record.repeated_in_database,
        happened=tuple(+record.effects),
        raised=describe(record.error) if record.error else None,
        refused=isinstance(record.error, BrokerDown),
        read_at=record.read_at,
    )
    return Finding(
        record.kind,
        Certainty.PROVEN,
        record.job.name,
        evidence,
        job_id=record.id,
        entity=record.entity,
        effect_lost=record.effect_lost,
        site=record.enqueued_at,
        opened_at=record.opened_at,
    )


def _token_of(trial: ScriptTrial) -> tokens.Token | None:
    if not trial.steps:
        return None
    return tokens.Token(
        trial.conditions.strategy.name,
        trial.injector.points,
        trial.env.isolation,
        tokens.turns(trial.steps, trial.actors),
        tokens.digest(trial.steps),
        trial.conditions.requests,
    )
