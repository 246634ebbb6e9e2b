"""A lab finding in plain sentences."""

from __future__ import annotations

from racekit.findings import Kind
from racekit.lab.outcomes import LabFinding
from racekit.lab.scenario import MISSING, PRESENT


def title(finding: LabFinding) -> str:
    return f"{finding.kind}, effect lost" if finding.effect_lost else f"{finding.kind}"


def what_happened(finding: LabFinding) -> str:
    job, entity = finding.job, finding.entity
    match finding.kind:
        case Kind.EARLY:
            read = f"{job} read {entity} before the commit, and {_saw(finding)}."
            return f"{read} {_consequence(finding)}"
        case Kind.STALE:
            read = f"{job} started after the commit, read {entity} and still {_saw(finding)}."
            return f"{read} {_consequence(finding)}"
        case Kind.PHANTOM:
            effects = (
                f" Its effect stands: {_list(finding.evidence.happened)}."
                if finding.evidence.happened
                else ""
            )
            return f"{job} ran for a change to {entity} that was rolled back.{effects}"
        case Kind.LOST:
            return f"The change to {entity} committed, but {job} was never delivered."
        case Kind.DUPLICATE:
            repeated = _list(finding.evidence.repeated)
            return f"{job} for {entity} had an effect more than once: {repeated}."
    return (
        f"{job} was published while the change to {entity} was uncommitted. It did not read the "
        "old state, but a rollback would still leave it in the queue."
    )


def clean(finding: LabFinding | None) -> str:
    if not (finding and (finding.evidence.happened or not finding.evidence.missing)):
        return "The write was rolled back, and nothing of the job got out."
    return "Each job saw the change that it depends on, and had its effect once."


def unexplained(finding: LabFinding) -> str:
    cause = f"raised {finding.evidence.raised}" if finding.evidence.raised else "ended"
    return (
        f"In one order {finding.job} {cause} without its effect "
        f"({_list(finding.evidence.missing)}), yet it never read the old state of "
        f"{finding.entity}. If it needs another row, name that one in depends_on."
    )


def strategy_to_try(finding: LabFinding) -> str | None:
    if finding.kind is Kind.LOST or (
        finding.kind is Kind.DUPLICATE and finding.evidence.repeated_in_database
    ):
        return "outbox-idempotent"
    in_transaction = finding.opened_at and finding.kind in (Kind.EARLY, Kind.PHANTOM, Kind.LATENT)
    return "after-commit" if in_transaction else None


def fix(finding: LabFinding) -> str:
    if finding.kind is Kind.LOST:
        return "Store the job in the write's own transaction, in an outbox or a job table."
    if finding.kind is Kind.STALE:
        return "Have the job read from the primary. No way of enqueueing cures replica lag."
    if finding.kind is Kind.DUPLICATE and finding.evidence.repeated_in_database:
        return "Drop repeats inside the job's transaction, with racekit.queue.first_delivery(...)."
    if finding.kind is Kind.DUPLICATE:
        return "No strategy makes an outside effect exactly-once. Send an idempotency key with it."
    if finding.opened_at is None:
        return "Make the write first, and enqueue after it has committed."
    return "Publish after the outermost commit, with racekit.after_commit(...)."


def _saw(finding: LabFinding) -> str:
    # An unsteered read that overlaps the commit leaves no record of the state.
    if finding.evidence.saw is None:
        return "saw the old state"
    if finding.evidence.saw == MISSING:
        return "found no such row"
    if finding.evidence.saw == PRESENT:
        return "found the row still there"
    return f"saw {finding.evidence.saw} instead of {finding.evidence.needed}"


def _consequence(finding: LabFinding) -> str:
    if not finding.effect_lost:
        return "Its effect still happened this time."
    ending = (
        f"It raised {finding.evidence.raised}" if finding.evidence.raised else "It reported success"
    )
    instead = [
        label for label in finding.evidence.happened if label not in finding.evidence.missing
    ]
    return f"{ending}, and this never happened: {_list(finding.evidence.missing)}." + (
        f" This did: {_list(instead)}." if instead else ""
    )


def _list(labels: tuple[str, ...] | list[str]) -> str:
    return ", ".join(labels)
