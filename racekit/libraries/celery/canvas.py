"""Celery's signatures, groups, chains and chords: one publication for the whole canvas."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from celery.canvas import Signature, _chain, _chord, chunks, group
from celery.canvas import signature as make_signature

from racekit.durations import seconds_until
from racekit.libraries.celery import NAME, described, waits_for_commit
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, KnownCall, reveal
from racekit.probes.enqueues.wrapping import observe
from racekit.probes.patches import Patches
from racekit.probes.publications import JobBatch, Publication, Turn

_CANVASES = (group, _chain, _chord, chunks)


@dataclass
class _Sketch:
    """A canvas whose constructor was mocked."""

    name: str
    members: list[Any]


_PARTIAL = BuilderMethod(lambda task, /, *args, **kwargs: Signature(task, args, kwargs))
_MAPPED = BuilderMethod(lambda task, /, *_, **__: _Sketch("map", [Signature(task)]))
TASK_BUILDERS = {
    **dict.fromkeys(("s", "si"), _PARTIAL),
    **dict.fromkeys(("signature", "subtask"), BuilderMethod(Signature)),
    **dict.fromkeys(("map", "starmap", "chunks"), _MAPPED),
}


def attach(patches: Patches) -> None:
    delay = EnqueueMethod(
        lambda whole, /, *args, **kwargs: _describe(whole, args, kwargs), _all_wait
    )
    unchanged = BuilderMethod(lambda whole, /, *_, **__: whole)
    shared: dict[str, KnownCall] = {
        "delay": delay,
        "apply_async": EnqueueMethod(_describe, _all_wait),
        "__or__": BuilderMethod(lambda left, right: _Sketch("chain", [left, reveal(right)])),
        "__ior__": BuilderMethod(lambda left, right: _Sketch("chain", [left, reveal(right)])),
        # A real signature declines to be joined with a mock, so Python asks the mock.
        "__ror__": BuilderMethod(lambda right, left: _Sketch("chain", [reveal(left), right])),
        **dict.fromkeys(("set", "clone", "on_error", "skew", "group"), unchanged),
    }
    call_registry.declare(patches, Signature, shared)
    called = EnqueueMethod(lambda whole, /, *_, **__: _describe(whole), _all_wait)
    call_registry.declare(patches, _Sketch, {**shared, "__call__": called})
    for kind in _CANVASES:
        observe(patches, kind, "apply_async", _unless_waiting, lambda result: result.id)
        call_registry.declare(patches, kind, {**shared, "__call__": called})
        call_registry.declare_class(patches, kind, _sketch)
    call_registry.declare_function(patches, make_signature, BuilderMethod(Signature))


def _sketch(kind: type, /, *members: Any, **named: Any) -> _Sketch:
    given = [*members, *(named.get(key) for key in ("header", "tasks", "body"))]
    return _Sketch(kind.__name__.lstrip("_"), [reveal(member) for member in given])


def _unless_waiting(whole: Any, /, *args: Any, **options: Any) -> Publication | None:
    # An eager canvas skips its tasks' apply_async, but production's would wait.
    return None if _all_wait(whole) else _describe(whole, *args, **options)


def _describe(
    whole: Any, /, args: Any = None, kwargs: Any = None, *_: Any, **options: Any
) -> Publication | None:
    if not isinstance(whole, (*_CANVASES, _Sketch)):
        return _single(whole, args, kwargs, options)
    if isinstance(whole, group) and type(whole.tasks) in (list, tuple) and not whole.tasks:
        return None
    leaves = [*_leaves(whole), *_leaves(kwargs.get("body") if isinstance(kwargs, dict) else None)]
    parts = (_single(leaf, None, None, {}) for leaf in leaves)
    name = whole.name if isinstance(whole, _Sketch) else type(whole).__name__.lstrip("_")
    publication = JobBatch(NAME, filter(None, parts), name)
    publication.turns = partial(_turns, whole, args, kwargs)
    options = {**getattr(whole, "options", {}), **options}
    publication.delayed |= bool(options.get("countdown") or options.get("eta"))
    publication.delay = seconds_until(options.get("countdown")) or publication.delay
    return publication


def _turns(whole: Any, args: Any, kwargs: Any) -> list[Turn]:
    """The canvas's own arguments go to the jobs that wait for no other."""
    turns: list[Turn] = []
    kwargs = dict(kwargs or {})
    given_body = kwargs.pop("body", None) if isinstance(whole, _chord) else None

    def add(node: Any, after: list[Turn], as_list: bool) -> tuple[list[Turn], bool]:
        """Returns the jobs that end the node, and whether their results come as one list."""
        shape, members = _shape(reveal(node))
        if shape == "chain":
            for member in members:
                after, as_list = add(member, after, as_list)
            return after, as_list
        if shape == "group":
            return [end for member in members for end in add(member, after, as_list)[0]], True
        for leaf in _leaves(node):
            if job := _single(leaf, None, None, {}) if after else _single(leaf, args, kwargs, {}):
                takes_results = after and not leaf.get("immutable")
                turns.append(Turn(job, after, partial(_fed, as_list) if takes_results else None))
                return turns[-1:], False
        return after, as_list

    add(given_body, *add(whole, [], False))
    return turns


def _shape(node: Any) -> tuple[str | None, list[Any]]:
    """A chord is a chain of a group and its body."""
    if isinstance(node, _Sketch):
        members = [member for member in node.members if member is not None]
        if node.name != "chord" and len(members) == 1 and type(members[0]) in (list, tuple):
            members = list(members[0])
        return "chain" if node.name in ("chain", "chord") else "group", members
    if isinstance(node, _chord):
        return "chain", [node.tasks, node.kwargs.get("body")]
    if isinstance(node, _chain | group):
        return "chain" if isinstance(node, _chain) else "group", list(node.tasks)
    if type(node) in (list, tuple) or type(node).__name__ == "_regen":
        return "group", list(node)
    return None, []


def _fed(as_list: bool, job: Publication, results: list[Any]) -> Publication:
    return replace(job, args=(results if as_list else results[0], *job.args))


def _single(signature: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> Publication | None:
    if signature.get("immutable"):
        args = kwargs = None
    return described(
        signature["task"],
        _task_of(signature),
        (*(args or ()), *signature.get("args", ())),
        {**signature.get("kwargs", {}), **(kwargs or {})},
        {**signature.get("options", {}), **options},
    )


def _task_of(signature: Any) -> Any:
    with suppress(AttributeError):
        return call_registry.unproxied(signature._type) or signature._app._tasks.get(
            signature["task"]
        )
    return None


def _all_wait(whole: Any, /, *_: Any, **__: Any) -> bool:
    waiting = [waits_for_commit(_task_of(leaf)) for leaf in _leaves(whole)]
    return bool(waiting) and all(waiting)


def _leaves(node: Any) -> Iterator[Any]:
    node = reveal(node)
    if isinstance(node, _Sketch):
        yield from _leaves(node.members)
    elif isinstance(node, chunks):
        yield from _leaves(node.kwargs["task"])
    elif isinstance(node, _CANVASES):
        yield from _leaves([node.tasks, node.kwargs.get("body")])
    elif isinstance(node, dict) and "task" in node:
        yield node
    elif type(node) in (list, tuple):
        for member in node:
            yield from _leaves(member)
    elif type(node).__name__ == "_regen":
        # Reading on would run the application's generator sooner than Celery does.
        yield from _leaves(vars(node).get("_regen__consumed"))
