"""Scans a project: reads it, follows its functions, and lists what breaks the rule."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from racekit.findings import Certainty, Finding, Kind, rank
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.scan.entries import Entries
from racekit.scan.flow.program import Program
from racekit.scan.flow.state import (
    CALLBACK,
    COMMITS_ON_SOME_PATHS,
    YIELD,
    Exposure,
    Race,
    WriteKind,
)
from racekit.scan.reading.codebase import Codebase
from racekit.scan.reading.resolver import Resolver
from racekit.scan.results import (
    ANY,
    Call,
    DatabaseLayer,
    Rule,
    Scan,
    ScanEvidence,
    ScanFinding,
    Transaction,
    Unread,
)

_FAULTY_CALLBACKS = (Rule.CALLBACK_CALLED, Rule.LOOP_VARIABLE)
_STACK_FRAMES = 6000
_RAISES = "A raise follows it, so it may be meant to go out although the transaction rolls back."


def scan(project: Project, settings: Settings) -> Scan:
    with room_to_work():
        codebase = Codebase(project.root, project.application_files())
        program = Program(Resolver(codebase), settings)
        program.read_all()
        exposures = list(Entries(program, settings).exposures())
        exposures += program.exposures
        exposures += filter(None, map(_of_race, program.races))
    return Scan(
        files=codebase.files,
        unread=sorted([*codebase.unread, *(Unread(*each) for each in program.limits.items())]),
        enqueues=sorted(
            {_position(call): call for call in program.enqueues}.values(), key=_position
        ),
        findings=_findings(
            each for each in exposures if each.sent.enqueue not in (YIELD, CALLBACK)
        ),
        calls_to={
            scope.place(0).name: sorted(calls, key=_position)
            for scope, calls in program.calls_to.items()
            if scope.name
        },
    )


@contextmanager
def room_to_work() -> Iterator[None]:
    """Full collections would walk millions of nodes again and again, to free nothing."""
    thresholds, limit = gc.get_threshold(), sys.getrecursionlimit()
    gc.set_threshold(50_000, 1_000_000)
    sys.setrecursionlimit(max(limit, _STACK_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.set_threshold(*thresholds)


def _position(call: Call) -> tuple[str, int, int, int]:
    return call.place.file, call.place.line, call.end_line, call.end_column


def _of_race(race: Race) -> Exposure | None:
    write, doubt = race.write, race.doubt
    if race.in_a_block:
        return None
    if race.commit is None:
        # A bare connection may be in autocommit, and an attribute may not be a row's.
        if write.kind is not WriteKind.SESSION:
            return None
        doubt = "The scan did not find the commit of this write, which a framework may make later."
    if write.perhaps_committed:
        doubt = COMMITS_ON_SOME_PATHS
    is_bare = write.kind is WriteKind.STATEMENT
    layer = DatabaseLayer.CONNECTION if is_bare else DatabaseLayer.SESSION
    words = f"the {'connection' if is_bare else 'session'}'s write in {write.place.function}"
    transaction = Transaction(write.place, words, write.place.name, layer, commit=race.commit)
    sent = race.sent._replace(rolls_back=race.rolled_back)
    return Exposure(Rule.BEFORE_COMMIT, transaction, sent, write, doubt)


def _findings(exposures: Iterable[Exposure]) -> list[ScanFinding]:
    """One for each pair of a transaction and an enqueue, by the surest path between them."""
    by_site: dict[object, list[ScanFinding]] = {}
    for finding in sorted(map(_finding, exposures), key=_order):
        by_site.setdefault(_position(finding.evidence.calls[-1]), []).append(finding)
    return sorted((each for found in by_site.values() for each in _distinct(found)), key=_order)


def _distinct(found: Sequence[ScanFinding]) -> Iterable[ScanFinding]:
    """Of one site's findings. One that names no transaction stands only if no other says more."""
    pairs: dict[object, ScanFinding] = {}
    for each in found:
        is_faulty = each.evidence.rule in _FAULTY_CALLBACKS
        pairs.setdefault(each.evidence.calls[0] if is_faulty else each.opened_at, each)
    called = next((f for f in found if f.evidence.rule is Rule.CALLBACK_CALLED), None)
    placed = [each for each in pairs.values() if each.opened_at]
    for each in placed:
        if called and _position(called.evidence.calls[0]) in map(_position, each.evidence.calls):
            each.evidence.rule, each.evidence.notes = called.evidence.rule, called.evidence.notes
            pairs.pop(called.evidence.calls[0], None)
    if any(each.certainty is Certainty.LIKELY for each in placed):
        # The commit that the scan did not find is most likely that other transaction's.
        for each in placed:
            if each.evidence.rule is Rule.BEFORE_COMMIT and not each.evidence.transaction.commit:
                pairs.pop(each.opened_at, None)
    unplaced = pairs.get(None)
    if unplaced and any(rank(each.certainty) <= rank(unplaced.certainty) for each in placed):
        del pairs[None]
    return pairs.values()


def _finding(exposure: Exposure) -> ScanFinding:
    sent, transaction = exposure.sent, exposure.transaction
    enqueue, calls = sent.enqueue, sent.calls
    doubts = [exposure.doubt, sent.doubt, enqueue.doubt]
    if sent.rolls_back and enqueue.weight < 2 and exposure.rule is Rule.IN_TRANSACTION:
        doubts.append(_RAISES)
    if sent.guesses > 1:
        doubts.append("More than one step of the path is a guess.")
    notes = [*filter(None, (enqueue.note, *doubts))]
    if exposure.rule is Rule.WRONG_ALIAS and transaction.alias:
        notes.insert(
            0, f'The job waits for "{sent.waits_for}", and the write is on "{transaction.alias}".'
        )
    site = calls[-1].place
    caller = next((c.place.name for c in reversed(calls) if c.place.name != site.name), ANY)
    evidence = ScanEvidence(
        exposure.rule,
        CallPath(enqueue.job, site.name, caller, transaction.name),
        enqueue.library,
        calls,
        transaction,
        exposure.write and exposure.write.place,
        enqueue.weight,
        notes,
        sent.allowed_because,
    )
    kind = Kind.PHANTOM if sent.rolls_back else Kind.LATENT
    certainty = Certainty.SUSPECT if any(doubts) else Certainty.LIKELY
    return Finding(
        kind, certainty, enqueue.job, evidence, site=site, opened_at=transaction.opened_at
    )


def _order(finding: ScanFinding) -> tuple[object, ...]:
    evidence, calls = finding.evidence, finding.evidence.calls
    sure = (
        bool(evidence.allowed_because),
        rank(finding.certainty),
        sum(call.guessed for call in calls),
    )
    return *sure, -evidence.weight, len(calls), _position(calls[-1]), _position(calls[0])
