"""The words for each kind of finding and for its fix, shared by every command and format."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from racekit.findings import Kind


class KindWords(NamedTuple):
    meaning: str
    label: str
    """Marks the moment that went wrong in a timeline."""
    fix: str


AFTER_COMMIT = "Enqueue after the outermost commit."
KINDS: dict[Kind | None, KindWords] = {
    Kind.PHANTOM: KindWords(
        "The job was published for a write that was rolled back.", "phantom job", AFTER_COMMIT
    ),
    Kind.LOST: KindWords(
        "The write committed, and its job never started.",
        "never delivered",
        "Store the job in the same transaction as the write, in an outbox or a job table.",
    ),
    Kind.STALE: KindWords(
        "The job started after the commit and still read the old state.",
        "stale read",
        "Have the job read from the primary, or retry until the replica has caught up. No way of "
        "enqueueing cures replica lag.",
    ),
    Kind.EARLY: KindWords(
        "The job read the state from before the commit.", "early read", AFTER_COMMIT
    ),
    Kind.DUPLICATE: KindWords(
        "The job's effect happened more than once.",
        "repeated",
        "Make the effect idempotent, with a key that a repeat would share. No way of enqueueing "
        "makes an outside effect exactly-once.",
    ),
    Kind.VIOLATION: KindWords(
        "Your own check of the final state failed, and no other kind explains it.",
        "check fails",
        "Look for requests or jobs that read the same rows and then write. Make them take turns, "
        "with SELECT ... FOR UPDATE, a conditional UPDATE or a unique constraint.",
    ),
    Kind.LATENT: KindWords(
        "The job was published before the commit. No harm was seen this time.",
        "before the commit",
        AFTER_COMMIT,
    ),
}

# Fixes that need more than the kind to choose them.
WRITE_FIRST = "Make the write first, and enqueue after it has committed."
DROP_REPEATS = "Drop repeats inside the job's transaction, with racekit.queue.first_delivery(...)."
AFTER_COMMIT_LEAVES_OPEN = (
    "A crash or a broker outage right after the commit still loses the job. Where that must not "
    "happen, keep the job in a table that commits with the write."
)


class AppStack(Enum):
    """What an application is built on. Each value names the log formats that point to it."""

    RAILS = ("rails", "sidekiq")
    PYTHON = ("celery", "django", "rq", "racekit")


def on_commit_call(function: str, arguments: Sequence[str], alias: str | None = None) -> str:
    """Django's way to put off `function(*arguments)` until the commit."""
    using = "" if alias in (None, "default") else f', using="{alias}"'
    callback = f"partial({', '.join([function, *arguments])})" if arguments else function
    return f"transaction.on_commit({callback}{using})"


def after_commit_call(function: str, arguments: Sequence[str], *, awaited: bool = False) -> str:
    """racekit's way to put off `function(*arguments)` until the commit."""
    defer = "await racekit.aafter_commit" if awaited else "racekit.after_commit"
    return f"{defer}({', '.join([function, *arguments])})"


RAILS_DEFERS = "self.enqueue_after_transaction_commit = true  # Rails 8.0; :always in 7.2"
# For a report that has not seen the user's own enqueue call.
AFTER_COMMIT_EXAMPLES = {
    AppStack.RAILS: (
        "# in ApplicationJob:",
        RAILS_DEFERS,
        "ActiveRecord.after_all_transactions_commit { ... }  # or this, from 7.2",
        "after_commit { SomeJob.perform_later(id) }  # any Rails, in the model",
    ),
    AppStack.PYTHON: (
        f"{on_commit_call('task.delay', ['pk'])}  # Django",
        f"{after_commit_call('task.delay', ['pk'])}  # other Python",
    ),
}
