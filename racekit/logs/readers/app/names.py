"""What a field's or an event's name means, by the words in it."""

from __future__ import annotations

import re
import tomllib
from functools import lru_cache
from importlib.resources import files

_NAMES = tomllib.loads(files(__package__).joinpath("names.toml").read_text(encoding="utf-8"))
ROLES: dict[str, list[str]] = {role: names.split() for role, names in _NAMES["fields"].items()}
ROLES["time"].append("time_before_the_record")
WORDS = {meaning: frozenset(words.split()) for meaning, words in _NAMES["words"].items()}
BYSTANDERS: list[str] = _NAMES["bystanders"].split()
STATE_WORDS = frozenset(_NAMES["state_words"].split())
_ABOUT_THE_LINE = frozenset(_NAMES["about_the_line"].split())
_CONTAINERS = frozenset(_NAMES["containers"].split())
_PLUMBING = frozenset(_NAMES["plumbing"].split())
_KNOWN = frozenset(name for names in ROLES.values() for name in names)
_MOST_WORDS = 8


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"([a-z0-9])([A-Z])", r"\1 \2", name)
    return tuple(re.findall(r"[^\W_]+", spaced.lower()))


@lru_cache(4096)
def plain_name(field: str) -> str:
    """`payload.jobId` and `job.id` both give `job_id`."""
    steps = ["_".join(words(step)) for step in field.split(".")]
    steps = [*(step for step in steps[:-1] if step not in _CONTAINERS), steps[-1]]
    whole, last = "_".join(steps), steps[-1]
    stands_alone = "_" in last and (last in _KNOWN or last.endswith("_id"))
    return last if stands_alone and whole not in _KNOWN and "parent" not in whole else whole


def noun(field: str) -> str | None:
    """`order` for `order_id`, and None for a field that is no row's key."""
    name = plain_name(field)
    match = re.fullmatch(r"(.+)_(?:id|pk|uuid)", name)
    if not match or name in _KNOWN or match[1].rpartition("_")[2] in _PLUMBING:
        return None
    return "user" if match[1] == "usr" else match[1]


@lru_cache(4096)
def is_plumbing(field: str) -> bool:
    """`level` and `span_id` say nothing about a row."""
    *before, last = words(field) or ("",)
    if last == "id":
        return not _PLUMBING.isdisjoint(before[-1:])
    return plain_name(field).removeprefix("log_") in _ABOUT_THE_LINE


def stem(event: str) -> str:
    """What the event is about: `receipt` for `receipt_enqueued` and `receipt_job.started`."""
    vocabulary = {"committed", "commit", "rolled", "back", "rollback"}.union(*WORDS.values())
    return "_".join(word for word in words(event) if word not in vocabulary)


@lru_cache(4096)
def meaning(event: str) -> str | None:
    """One of mapping.KINDS, or a finer shade of one. Whether a job said it is decided later."""
    said = set(words(event))
    phrase = "_".join(words(event))
    # A sentence, or a framework's own text line, is not an event's name.
    if len(said) > _MOST_WORDS or re.search(r"[\[(\"=]", event):
        return None
    has = {name for name, group in WORDS.items() if said & group}
    if re.search("not_?found|does_not_exist|no_such", phrase) or "missing" in said:
        return "skip-missing" if "skip" in has else "missing"
    if "skip" in has or re.search("not_(ready|paid|sent)", phrase):
        return None if "published" in has else "skip"
    if "not_yet" in has:
        return None
    if "retry" in has:
        return "raised" if said & {"stopped", "exhausted"} else "retry"
    if has & {"published", "maybe_published"}:
        if "failed" in has:
            return "enqueue-failed"
        if "commit" in said:
            return "published-after-commit"
        return "published" if "published" in has and "active" not in said else "maybe-published"
    if boundary := _boundary(said, has):
        return boundary
    if "checked_out" in phrase:
        return "write"
    if phrase == "perform_active_job":
        return "done"
    if "effect" in has and "task" in said:
        return "published"
    order = ("raised", "failed", "observed", "effect", "inserted", "deleted", "write")
    found = next((name for name in (*order, "done", "start", "received") if name in has), None)
    if found == "inserted" and "job" in has:
        return None
    if "not_job" in has and "job" not in has and found in {"done", "start", "received", "failed"}:
        return "responded" if "request" in said and found in {"done", "failed"} else "ignore"
    return found


def _boundary(said: set[str], has: set[str]) -> str | None:
    undone = bool(said & {"rollback", "rolledback", "rolled"})
    commits = bool(said & {"commit", "committed"})
    if "savepoint" in said:
        released = commits or said & {"release", "released"}
        return "rollback-to" if undone else "release" if released else "savepoint"
    if said & {"after", "on", "hook", "callback"} or (commits and "start" in has):
        return "ignore" if commits or undone else None
    if undone or ("failed" in has and commits) or ("transaction" in has and "aborted" in said):
        return "rollback"
    if commits:
        return "commit"
    opens = "start" in has or said & {"open", "opened"}
    return "begin" if ("transaction" in has and opens) or said == {"begin"} else None
