"""A lab verdict in plain sentences."""

from __future__ import annotations

from racekit.findings import Kind
from racekit.lab.outcomes import Verdict
from racekit.lab.scenario import MISSING, PRESENT


def title(verdict: Verdict) -> str:
    return f"{verdict.kind}, effect lost" if verdict.effect_lost else f"{verdict.kind}"


def what_happened(verdict: Verdict) -> str:
    job, entity = verdict.job, verdict.entity
    match verdict.kind:
        case Kind.EARLY:
            read = f"{job} read {entity} before the commit, and {_saw(verdict)}."
            return f"{read} {_consequence(verdict)}"
        case Kind.STALE:
            read = f"{job} started after the commit, read {entity} and still {_saw(verdict)}."
            return f"{read} {_consequence(verdict)}"
        case Kind.PHANTOM:
            effects = f" Its effect stands: {_list(verdict.happened)}." if verdict.happened else ""
            return f"{job} ran for a change to {entity} that was rolled back.{effects}"
        case Kind.LOST:
            return f"The change to {entity} committed, but {job} was never delivered."
        case Kind.DUPLICATE:
            return f"{job} for {entity} had an effect more than once: {_list(verdict.repeated)}."
    return (
        f"{job} was published while the change to {entity} was uncommitted. It did not read the "
        "old state, but a rollback would still leave it in the queue."
    )


def clean(verdict: Verdict | None) -> str:
    if not (verdict and (verdict.happened or not verdict.missing)):
        return "The write was rolled back, and nothing of the job got out."
    return "Each job saw the change that it depends on, and had its effect once."


def unexplained(verdict: Verdict) -> str:
    cause = f"raised {verdict.raised}" if verdict.raised else "ended"
    return (
        f"In one order {verdict.job} {cause} without its effect ({_list(verdict.missing)}), yet "
        f"it never read the old state of {verdict.entity}. If it needs another row, name that "
        "one in depends_on."
    )


def strategy_to_try(verdict: Verdict) -> str | None:
    if verdict.kind is Kind.LOST or (
        verdict.kind is Kind.DUPLICATE and verdict.repeated_in_database
    ):
        return "outbox-idempotent"
    in_transaction = verdict.opened_at and verdict.kind in (Kind.EARLY, Kind.PHANTOM, Kind.LATENT)
    return "after-commit" if in_transaction else None


def fix(verdict: Verdict) -> str:
    if verdict.kind is Kind.LOST:
        return "Store the job in the write's own transaction, in an outbox or a job table."
    if verdict.kind is Kind.STALE:
        return "Have the job read from the primary. No way of enqueueing cures replica lag."
    if verdict.kind is Kind.DUPLICATE and verdict.repeated_in_database:
        return "Drop repeats inside the job's transaction, with racekit.queue.first_delivery(...)."
    if verdict.kind is Kind.DUPLICATE:
        return "No strategy makes an outside effect exactly-once. Send an idempotency key with it."
    if verdict.opened_at is None:
        return "Make the write first, and enqueue after it has committed."
    return "Publish after the outermost commit, with racekit.after_commit(...)."


def _saw(verdict: Verdict) -> str:
    # An unsteered read that overlaps the commit leaves no record of the state.
    if verdict.saw is None:
        return "saw the old state"
    if verdict.saw == MISSING:
        return "found no such row"
    if verdict.saw == PRESENT:
        return "found the row still there"
    return f"saw {verdict.saw} instead of {verdict.needed}"


def _consequence(verdict: Verdict) -> str:
    if not verdict.effect_lost:
        return "Its effect still happened this time."
    ending = f"It raised {verdict.raised}" if verdict.raised else "It reported success"
    instead = [label for label in verdict.happened if label not in verdict.missing]
    return f"{ending}, and this never happened: {_list(verdict.missing)}." + (
        f" This did: {_list(instead)}." if instead else ""
    )


def _list(labels: tuple[str, ...] | list[str]) -> str:
    return ", ".join(labels)
