"""What `racekit analyze` tells the user to do, in the terms of their own stack."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from racekit.findings import Kind
from racekit.logs.analysis import Doubt, FileCoverage
from racekit.wording import AFTER_COMMIT, AFTER_COMMIT_EXAMPLES, KINDS, AppStack

Remark = tuple[str, Sequence[str]]
"""A sentence, and the lines of code that it introduces."""

_MOST_NAMES = 3
_RECORD = "racekit.record()  # Python: in the settings and in the worker"
_DEBUG = "config.log_level = :debug  # Rails"
_TAGS = "config.log_tags = [:request_id]  # Rails"
# What is missing, and the lines that add it for Rails and for Python.
_DOUBTS: dict[Doubt, tuple[str, Sequence[str], Sequence[str]]] = {
    Doubt.NO_ENQUEUE: (
        "the enqueue is not in these logs. Add the log of the process that enqueues.",
        [_DEBUG],
        [_RECORD],
    ),
    Doubt.NO_WRITE: (
        "no write for the job to depend on. Log the write with its entity and state.",
        [_DEBUG],
        [_RECORD],
    ),
    Doubt.UNFINISHED_TRANSACTION: (
        "no commit or rollback follows the write. Add the later lines or, if its COMMIT was cut "
        "off, look for the row.",
        [],
        [],
    ),
    Doubt.INCOMPLETE_TRACE: ("the log is cut or has a gap. Add the missing files.", [], []),
    Doubt.OVERLAPPING_JOBS: (
        "jobs for one entity overlap. Log job_id= on their lines.",
        [],
        [_RECORD],
    ),
    Doubt.NO_TRANSACTIONS: (
        "the logs do not show where transactions begin and end.",
        [_DEBUG],
        [_RECORD],
    ),
    Doubt.NO_REQUEST_ID: (
        "no request id tells one thread's transaction from another's.",
        [_TAGS],
        [_RECORD],
    ),
    Doubt.MAYBE_DEFERRED: (
        "each was logged inside a transaction, but no job is seen to get out before its commit. "
        "That is safe if the application has one of these settings, and a race if it has neither:",
        [
            "self.enqueue_after_transaction_commit = true  # Rails 8.0; :always in 7.2",
            "Sidekiq.transactional_push!  # any Rails",
        ],
        [],
    ),
    Doubt.LATE_COMMIT_LINE: (
        "the commit's line may have been written after the commit. Log at each enqueue whether "
        "a transaction is open.",
        [_DEBUG],
        [_RECORD],
    ),
    Doubt.RATE_LIMITED: (
        "the recorder saw them published inside a transaction, but its rate limit left them out. "
        "To name them all, raise per_minute in racekit.record().",
        [],
        [],
    ),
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
    reason, rails, python = _DOUBTS[doubt]
    lines = {AppStack.RAILS: rails, AppStack.PYTHON: python}
    return reason, [line for stack in stacks for line in lines[stack]]


def for_suspects(stacks: Sequence[AppStack]) -> Remark:
    lines = {AppStack.RAILS: (_DEBUG, _TAGS), AppStack.PYTHON: (_RECORD,)}
    return (
        "only symptoms, which a legitimate skip has too. To settle them, log each enqueue with "
        "its transaction:",
        [line for stack in stacks for line in lines[stack]],
    )


def for_unread(names: Sequence[str]) -> Remark:
    listed = ", ".join(names[:_MOST_NAMES]) + (" and others" if names[_MOST_NAMES:] else "")
    return (
        f"{listed}. A job there would go unseen, so the result cannot be clean. To leave out a "
        "file that is no log, name the others, or give a pattern such as 'log/production*'.",
        (),
    )
