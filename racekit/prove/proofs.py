"""Reruns a flagged test, and says what its job does before the commit and after it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from racekit.events import EventKind
from racekit.findings import Kind, Moment
from racekit.guard.guard import Guard
from racekit.guard.results import GuardFinding, Proof, ProofOutcome
from racekit.prove import comparison
from racekit.prove.copies.privacy import Privacy
from racekit.prove.databases import CannotProve
from racekit.prove.job_runs import JobRun
from racekit.prove.rerun import Rerun

_REMEMBERS = "the job remembers its first run outside the database, as in a global. Turn that off"

RunTest = Callable[[Rerun], None]


def prove(guard: Guard, finding: GuardFinding, privacy: Privacy, run_test: RunTest) -> Proof:
    """`run_test` runs the test once, with the rerun listening."""

    in_fixture = False

    def rerun(*, rollback: bool) -> Rerun:
        nonlocal in_fixture
        privacy.renew()
        run_test(run := Rerun(guard, finding, privacy, rollback=rollback, in_fixture=in_fixture))
        if run.needs_fixtures:
            in_fixture = True
            return rerun(rollback=rollback)
        privacy.raise_obstacle()
        return run

    try:
        return _judge(finding, rerun)
    except CannotProve as obstacle:
        return cannot_run(str(obstacle))


def cannot_run(reason: str) -> Proof:
    return Proof(ProofOutcome.CANNOT_RUN, f"The test cannot be run this way: {reason}.")


def _judge(finding: GuardFinding, rerun: Callable[..., Rerun]) -> Proof:
    raced = rerun(rollback=False)
    if raced.obstacle or raced.at_enqueue is None or not raced.afterwards:
        return cannot_run(_why_not(raced))
    early, (late, again) = raced.at_enqueue, raced.afterwards
    if refused := early.refused + late.refused:
        words = f"The job was stopped by a refused connection to {refused[0]}. Mock that call."
        return Proof(ProofOutcome.REFUSED_CONNECTION, words)
    if early.lock_ignored:
        return cannot_run("the job locks rows, which SQLite ignores. Use PostgreSQL")
    if reads := comparison.read_difference(early, late, again):
        # The missing row may be one that is made on first use, and that production always has.
        carried_on = early.waited or not early.error
        if carried_on and late.effects and comparison.missed_a_row(early, late, again):
            with suppress(CannotProve):
                if phantom := _phantom(raced, rerun, needs_same_values=True):
                    return phantom
        return _early(finding, reads, early, late, again)
    if late.error or late.waited:
        return cannot_run(f"the job fails even after the commit, with {late.error!r:.200}")
    if early.locked_out:
        return cannot_run("SQLite lets the job write nothing until the commit. Use PostgreSQL")
    if not early.waited and not comparison.same_work(early, late):
        if not comparison.same_work(late, again):
            return cannot_run("the job does something else each time, even after the commit")
        # Times were ignored above, as they differ in every run. But the job acted differently,
        # so a time that it read may be the cause.
        if reads := comparison.read_difference(early, late, again, times=True):
            return _early(finding, reads, early, late, again)
        if early.failed_statement or early.unseen_reads:
            return _early(finding, ("ran", "ran"), early, late, again)
        return cannot_run(_REMEMBERS)
    if not early.waited and comparison.only_read_at_first(early, late, finding.evidence.tables):
        return cannot_run(_REMEMBERS)

    # A job that waited for the lock saw the rollback, and may rightly act on the old state.
    # It is a phantom only if it used the same values as after a commit.
    if late.effects and (phantom := _phantom(raced, rerun, needs_same_values=early.waited)):
        return phantom
    if stopped := early.stopped + late.stopped:
        return cannot_run(
            f"the job could not go on, since it never really {stopped[0]}. Mock that call"
        )
    if raced.jobs and raced.jobs.left_out:
        return cannot_run(raced.jobs.left_out)
    if early.waited:
        words = "The job only waits for the request's lock until the commit."
        return Proof(ProofOutcome.WAITS_ON_LOCK, words)
    if not (early.reads or late.reads or late.effects):
        words = "The job read no rows and had no effect that racekit can see."
        return Proof(
            ProofOutcome.NO_DIFFERENCE, f"{words} Mock what it calls, to test for a phantom."
        )
    return Proof(
        ProofOutcome.NO_DIFFERENCE, "The job read the same before the commit and after it."
    )


def _phantom(raced: Rerun, rerun: Callable[..., Rerun], *, needs_same_values: bool) -> Proof | None:
    late, again = raced.afterwards
    undone = rerun(rollback=True)
    if undone.obstacle or not (undone.afterwards and undone.jobs and raced.jobs):
        raise CannotProve(_why_not(undone))
    after = comparison.without_first_use(undone.afterwards[0], late)
    if not comparison.same_work(after, late):
        return None
    ids = raced.jobs.arguments, undone.jobs.arguments
    if needs_same_values and not comparison.same_values(after, late, again, *ids):
        return None
    did = comparison.what_it_did(late, late)
    words = f"With the request rolled back, the job still {did}.{_withheld(after)}"
    return Proof(ProofOutcome.PHANTOM, words, Kind.PHANTOM, effect_lost=False)


def _why_not(rerun: Rerun) -> str:
    if rerun.obstacle:
        return rerun.obstacle
    failure = f", and failed with {rerun.failure.splitlines()[0]:.200}" if rerun.failure else ""
    return f"it did not reach the enqueue when it was run again{failure}"


def _early(
    finding: GuardFinding, reads: tuple[str, str], early: JobRun, late: JobRun, again: JobRun
) -> Proof:
    unsteady = comparison.unsteady_values(late, again)
    before = f"{reads[0]} and {comparison.what_it_did(early, late, unsteady)}"
    after = f"{reads[1]} and {comparison.what_it_did(late, early, unsteady)}"
    timeline = [
        Moment("request", EventKind.BEGIN, f"opens a transaction at {finding.opened_at}"),
        Moment("request", EventKind.PUBLISHED, f"enqueues {finding.job} at {finding.site}"),
        Moment("worker", EventKind.START, before, culprit=True),
        Moment("request", EventKind.COMMIT, f"commits {', '.join(finding.evidence.tables)}"),
    ]
    # Whether the effect was lost is unknown if the job was waiting for a lock, if its only effects
    # are ones that racekit cannot see, as on a search index, or if racekit stopped it.
    unknown = early.waited or not (early.effects or early.error or late.effects or late.error)
    lost = None if unknown else not comparison.same_effects(early, late, again)
    if (early.stopped or late.stopped) and not lost:
        lost = None
    words = f"Before the commit it {before}; after the commit it {after}.{_withheld(early, late)}"
    return Proof(ProofOutcome.EARLY, words, Kind.EARLY, lost, timeline)


def _withheld(*runs: JobRun) -> str:
    attempts = [attempt for run in runs for attempt in run.withheld]
    return f" racekit kept it away from {attempts[0].target}." if attempts else ""
