"""From reruns of a test to a verdict on its finding."""

from __future__ import annotations

from collections.abc import Callable

from racekit.findings import Certainty, Kind
from racekit.guard.guard import Guard
from racekit.guard.results import Proof, Violation
from racekit.prove import comparison
from racekit.prove.job_runs import JobRun
from racekit.prove.rerun import Rerun


def prove(guard: Guard, violation: Violation, run_test: Callable[[Rerun], None]) -> Proof:
    """`run_test` runs the test once, with the rerun listening."""
    if violation.certainty is not Certainty.PROVEN:
        return _cannot("it skips the transaction that production opens. Go through the test client")
    run_test(raced := Rerun(guard, violation, rollback=False))
    if raced.obstacle or raced.at_enqueue is None or not raced.afterwards:
        return _cannot(raced.obstacle or "it did not reach the enqueue when it was run again")
    early, (late, again) = raced.at_enqueue, raced.afterwards
    if refused := early.refused + late.refused:
        words = f"The job was stopped by a refused connection to {refused[0]}. Mock that call."
        return Proof("refused-connection", words)
    if reads := comparison.read_difference(early, late, again):
        return _early(violation, reads, early, late, again)
    if late.error or late.waited:
        return _cannot(f"the job fails even after the commit, with {late.error!r:.200}")
    if early.error and not early.waited and not again.error:
        return _early(violation, ("ran", "ran"), early, late, again)

    run_test(undone := Rerun(guard, violation, rollback=True))
    for after in undone.afterwards:
        if late.effects and _same_work(after, late):
            did = comparison.what_it_did(late, late)
            words = f"With the request rolled back, the job still {did}."
            return Proof("phantom", words, Kind.PHANTOM, effect_lost=False)
    if early.waited:
        return Proof("waits-on-lock", "The job only waits for the request's lock until the commit.")
    return Proof("no-difference", "The job read the same before the commit and after it.")


def _early(
    violation: Violation, reads: tuple[str, str], early: JobRun, late: JobRun, again: JobRun
) -> Proof:
    unsteady = comparison.unsteady_values(late, again)
    before = f"{reads[0]} and {comparison.what_it_did(early, late, unsteady)}"
    after = f"{reads[1]} and {comparison.what_it_did(late, early, unsteady)}"
    timeline = [
        ["request", f"opens a transaction at {violation.opened_at}"],
        ["request", f"enqueues {violation.path.job} at {violation.site}"],
        ["worker", before],
        ["request", f"commits {', '.join(violation.tables)}"],
    ]
    # What it would have done once it had the lock was not seen.
    lost = None if early.waited else not comparison.same_effects(early, late, again)
    words = f"Before the commit it {before}; after the commit it {after}."
    return Proof("early", words, Kind.EARLY, lost, timeline)


def _same_work(run: JobRun, other: JobRun) -> bool:
    """By kind, since another run of the test has other ids and other random data."""
    return not run.error and [e.what for e in run.effects] == [e.what for e in other.effects]


def _cannot(reason: str) -> Proof:
    return Proof("cannot-run", f"The test cannot be run this way: {reason}.")
