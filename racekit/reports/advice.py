"""What `racekit analyze` tells the user to do, in the terms of their own stack."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from racekit.findings import Kind
from racekit.logs.analysis import Doubt, FileCoverage
from racekit.wording import AFTER_COMMIT, AFTER_COMMIT_EXAMPLES, KINDS, RAILS_DEFERS, AppStack

Remark = tuple[str, Sequence[str]]
"""A sentence, and the lines of code that it introduces."""

_MOST_NAMES = 3
_RECORD = AppStack.PYTHON, "racekit.record()  # Python: in the settings and in the worker"
_DEBUG = AppStack.RAILS, "config.log_level = :debug  # Rails"
_TAGS = AppStack.RAILS, "config.log_tags = [:request_id]  # Rails"
_DOUBTS = {
    Doubt.NO_ENQUEUE: "the enqueue is not in these logs. Add the log of the process that enqueues.",
    Doubt.NO_WRITE: "no write for the job to depend on. Log the write with its entity and state.",
    Doubt.UNFINISHED_TRANSACTION: "no commit or rollback follows the write. Add the later lines "
    "or, if its COMMIT was cut off, look for the row.",
    Doubt.INCOMPLETE_TRACE: "the log is cut or has a gap. Add the missing files.",
    Doubt.OVERLAPPING_JOBS: "jobs for one entity overlap. Log job_id= on their lines.",
    Doubt.NO_TRANSACTIONS: "the logs do not show where transactions begin and end.",
    Doubt.NO_REQUEST_ID: "no request id tells one thread's transaction from another's.",
    Doubt.MAYBE_DEFERRED: "each was logged inside a transaction, but no job is seen to get out "
    "before its commit. That is safe if the application has one of these settings, and a race if "
    "it has neither:",
    Doubt.LATE_COMMIT_LINE: "the commit's line may have been written after the commit. Log at each "
    "enqueue whether a transaction is open.",
    Doubt.RATE_LIMITED: "the recorder saw them published inside a transaction, but its rate limit "
    "left them out. To name them all, raise per_minute in racekit.record().",
}
# The settings that would settle a doubt, each with the stack that it is for.
_SETTINGS = {
    Doubt.NO_ENQUEUE: [_DEBUG, _RECORD],
    Doubt.NO_WRITE: [_DEBUG, _RECORD],
    Doubt.OVERLAPPING_JOBS: [_RECORD],
    Doubt.NO_TRANSACTIONS: [_DEBUG, _RECORD],
    Doubt.NO_REQUEST_ID: [_TAGS, _RECORD],
    Doubt.MAYBE_DEFERRED: [
        (AppStack.RAILS, RAILS_DEFERS),
        (AppStack.RAILS, "Sidekiq.transactional_push!  # any Rails"),
    ],
    Doubt.LATE_COMMIT_LINE: [_DEBUG, _RECORD],
}


def stacks_of(files: Iterable[FileCoverage]) -> list[AppStack]:
    """The stacks that the formats of the logs point to, or all of them if none does."""
    formats = " ".join(name for file in files for name in file.formats).lower()
    words = formats.replace("-", " ").replace("_", " ").split()
    return [stack for stack in AppStack if set(stack.value) & set(words)] or list(AppStack)


def fixes(kinds: Iterable[Kind | None], stacks: Sequence[AppStack]) -> Iterator[Remark]:
    code = [line for stack in stacks for line in AFTER_COMMIT_EXAMPLES[stack]]
    for fix in dict.fromkeys(KINDS[kind].fix for kind in kinds):
        yield fix, code if fix == AFTER_COMMIT else ()


def missing_signal(doubt: Doubt, stacks: Sequence[AppStack]) -> Remark:
    return _DOUBTS[doubt], [line for stack, line in _SETTINGS.get(doubt, ()) if stack in stacks]


def for_suspects(stacks: Sequence[AppStack]) -> Remark:
    return (
        "only symptoms, which a legitimate skip has too. To settle them, log each enqueue with "
        "its transaction:",
        [line for stack, line in (_DEBUG, _TAGS, _RECORD) if stack in stacks],
    )


def for_unread(names: Sequence[str]) -> Remark:
    listed = ", ".join(names[:_MOST_NAMES]) + (" and others" if names[_MOST_NAMES:] else "")
    return (
        f"{listed}. A job there would go unseen, so the result cannot be clean. To leave out a "
        "file that is no log, name the others, or give a pattern such as 'log/production*'.",
        (),
    )
