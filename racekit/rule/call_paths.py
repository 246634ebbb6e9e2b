"""The calls that led to an enqueue, by the names that baselines and allowances use."""

from __future__ import annotations

from types import CodeType
from typing import NamedTuple

from racekit.probes.stacks import Stack
from racekit.probes.units import Unit
from racekit.rule.project import Project, Role

NO_CALLER = "the framework"
A_TEST = "a test"
ANY = "*"
"""In a `CallPath`: a job or a caller that the source does not show."""


class CallPath(NamedTuple):
    """What makes a finding the same finding. It has no line numbers, so it survives edits."""

    job: str
    function: str
    caller: str
    opened_by: str


def may_be_one_path(one: CallPath, other: CallPath) -> bool:
    """For a path that a test ran and a path that was read in the source."""
    return (
        (one.function, one.opened_by) == (other.function, other.opened_by)
        # A task or a thread starts a stack of its own, on which the guard sees no caller.
        and (one.caller == other.caller or bool({ANY, NO_CALLER} & {one.caller, other.caller}))
        and may_be_one_job(one.job, other.job)
    )


def may_be_one_job(one: str, other: str) -> bool:
    """A queue may write a job without its module, with a colon, or as the tasks of a group."""
    ours, theirs = ([f".{n}" for n in job.replace(":", ".").split(", ")] for job in (one, other))
    if ANY in (one, other):
        return True
    if len(ours) > 1 and len(theirs) > 1:
        return ours == theirs
    return ours[0].endswith(theirs[0]) or theirs[0].endswith(ours[0])


def calls_in(stack: Stack, unit: Unit | None, project: Project) -> Stack:
    """The project's frames, or the library's own where it enqueued with none of them near."""
    if unit and unit.kind == "job":
        # Run eagerly, a job has its enqueuer's frames under it, which a worker would not have.
        body = getattr(unit.job and unit.job.function, "__code__", None)
        codes = [code for code, _ in stack]
        stack = stack[: codes.index(body) + 1] if body in codes else stack
    calls = project.own_calls(stack)
    # A test's own stand-in for the queue is not where the application enqueued.
    while len(calls) > 1 and _is_stand_in(calls, project):
        calls = calls[1:]
    libraries = (call for call in stack if project.role(call[0]) is Role.LIBRARY)
    return calls or [c for c in libraries if not c[0].co_filename.endswith("contextlib.py")][:1]


def function_and_caller(calls: Stack, project: Project) -> tuple[str, str]:
    function = project.place(calls[0]).name
    callers = (code for code, _ in calls if project.place_at(code, 0).name != function)
    caller = next(callers, None)
    return function, name_of(caller, project) if caller else NO_CALLER


def name_of(code: CodeType, project: Project) -> str:
    place = project.place_at(code, 0)
    is_named_a_test = place.function.rpartition(".")[2].startswith(("test", "setUp"))
    in_a_test = is_named_a_test and project.role(code) is Role.TEST
    return A_TEST if in_a_test else place.name


def _is_stand_in(calls: Stack, project: Project) -> bool:
    return [project.role(code) for code, _ in calls[:2]] == [Role.TEST, Role.APPLICATION]
