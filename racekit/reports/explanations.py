"""A finding of the lab in plain sentences."""

from __future__ import annotations

from racekit import wording
from racekit.findings import Kind
from racekit.lab.outcomes import LabEvidence, LabFinding
from racekit.lab.scenario import MISSING, PRESENT
from racekit.lab.script_trial.judge import WHOLE_RUN

APP_IS_CLEAN = "The check holds, and no job was published before its commit."
# An application declares no rows and no effects, so less can be said than of a scenario.
_CAUSES_IN_APP: dict[Kind | None, str] = {
    Kind.EARLY: "{} used the database before the code that enqueued it had committed.",
    Kind.PHANTOM: "{} was published for a write that was rolled back.",
    Kind.LOST: "The request committed, but {} was never delivered.",
    Kind.DUPLICATE: "{} ran more than once for the same arguments.",
    Kind.VIOLATION: "No job was seen to run too soon, go missing or repeat.",
    Kind.LATENT: "{} was published while a write was uncommitted.",
}


def title(finding: LabFinding) -> str:
    return f"{finding.kind}, effect missing" if finding.effect_lost else f"{finding.kind}"


def what_happened(finding: LabFinding) -> str:
    seen = finding.evidence
    if finding.kind is Kind.VIOLATION:
        return f"The check fails: {_sentence(seen.failed_check)} {_CAUSES_IN_APP[finding.kind]}"
    declared = finding.entity and (finding.kind is not Kind.DUPLICATE or seen.repeated)
    words = _cause(finding) if declared else _CAUSES_IN_APP[finding.kind].format(finding.job)
    if seen.failed_check is not None:
        return f"{words} The check fails: {_sentence(seen.failed_check)}"
    if seen.difference:
        return f"{words} No serial run ends like this one. {seen.difference}"
    return words


def _sentence(text: str | None) -> str:
    return f"{(text or '').removesuffix('.')}."


def _cause(finding: LabFinding) -> str:
    job, entity, seen = finding.job, finding.entity, finding.evidence
    match finding.kind:
        case Kind.EARLY:
            read = f"{job} read {entity} before the commit, and {_saw(seen)}."
            return f"{read} {_consequence(finding)}"
        case Kind.STALE:
            read = f"{job} started after the commit, read {entity} and still {_saw(seen)}."
            return f"{read} {_consequence(finding)}"
        case Kind.PHANTOM:
            effects = f" Its effect stands: {', '.join(seen.happened)}." if seen.happened else ""
            return f"{job} ran for a change to {entity} that was rolled back.{effects}"
        case Kind.LOST:
            return f"The change to {entity} committed, but {job} was never delivered."
        case Kind.DUPLICATE:
            return f"{job} for {entity} had an effect more than once: {', '.join(seen.repeated)}."
    return (
        f"{job} was published while the change to {entity} was uncommitted. It did not read the "
        "old state, but a rollback would still leave it in the queue."
    )


def what_happened_in_app(finding: LabFinding) -> str:
    failure = finding.evidence.failed_check
    result = "The check holds." if failure is None else f"The check fails: {failure}"
    return f"{_CAUSES_IN_APP[finding.kind].format(finding.job)} {result}"


def clean(finding: LabFinding | None) -> str:
    if finding and finding.job == WHOLE_RUN:
        return APP_IS_CLEAN
    if finding is None or finding.entity is None:
        return "The final rows and what was sent are as when nothing overlaps."
    if finding.evidence.happened or not finding.evidence.missing:
        return (
            "Each job saw the change that it depends on, and had its effect once. The final rows "
            "and what was sent are as when nothing overlaps."
        )
    return "The write was rolled back, and nothing of the job got out."


def unexplained(finding: LabFinding) -> str:
    seen = finding.evidence
    if seen.difference:
        return (
            "One order ends unlike each serial run that was tried, in which nothing overlaps. "
            f"{seen.difference} Add a @scenario.check to say whether that is harm."
        )
    if seen.failed_check is not None:
        return (
            f"In one order the check fails ({seen.failed_check}), yet no job was seen to run too "
            "soon. Look for jobs that get in each other's way. Under a fault, the check must also "
            "hold for a request that failed."
        )
    cause = f"raised {seen.raised}" if seen.raised else "ended"
    return (
        f"In one order {finding.job} {cause} without its effect ({', '.join(seen.missing)}), yet "
        f"it never read the old state of {finding.entity or 'a declared row'}. If it needs "
        "another row, name that one in depends_on."
    )


def fix(finding: LabFinding) -> tuple[str, str | None]:
    """The fix in words, and the strategy that shows it at work, if there is one."""
    words = wording.KINDS[finding.kind].fix
    if finding.kind is Kind.DUPLICATE and finding.evidence.repeated_in_database:
        return wording.DROP_REPEATS, "outbox-idempotent"
    if words != wording.AFTER_COMMIT:
        return words, "outbox-idempotent" if finding.kind is Kind.LOST else None
    if finding.opened_at is None:
        return wording.WRITE_FIRST, None
    return f"{words} Use {wording.after_commit_call('...', [])}.", "after-commit"


def _saw(seen: LabEvidence) -> str:
    # An unsteered read that overlaps the commit leaves no record of the state.
    if seen.saw is None:
        return "saw the old state"
    if seen.saw == MISSING:
        return "found no such row"
    if seen.saw == PRESENT:
        return "found the row still there"
    return f"saw {seen.saw} instead of {seen.needed}"


def _consequence(finding: LabFinding) -> str:
    if not finding.effect_lost:
        return "Its effect still happened this time."
    seen = finding.evidence
    ending = f"It raised {seen.raised}" if seen.raised else "It reported success"
    words = f"{ending}, and this never happened: {', '.join(seen.missing)}."
    instead = [label for label in seen.happened if label not in seen.missing]
    return f"{words} This did: {', '.join(instead)}." if instead else words
