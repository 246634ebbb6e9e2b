"""Dramatiq's enqueues on any broker, and its jobs as they run."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from dramatiq import Actor, Broker, GenericActor, group, pipeline, worker

from racekit.durations import seconds_until
from racekit.libraries.dramatiq import NAME
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import (
    BuilderMethod,
    EnqueueMethod,
    KnownCall,
    Unbuilt,
    reveal,
)
from racekit.probes.enqueues.wrapping import describe_run, observe, observe_subclasses, running
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import JobBatch, Publication, Turn, in_progress, setting

_processing: ContextVar[Any] = ContextVar("racekit_dramatiq_message", default=None)
_in_actor: ContextVar[bool] = ContextVar("racekit_dramatiq_actor", default=False)
_releasing: ContextVar[bool] = ContextVar("racekit_dramatiq_delayed", default=False)


def attach(patches: Patches) -> None:
    observe_subclasses(patches, Broker, ["enqueue"], _enqueue)
    for kind in (group, pipeline):
        observe(patches, kind, "run", _run)
        call_registry.declare_class(patches, kind, lambda k, /, children, **_: _sketch(k, children))
    # Both were private before version 2.
    thread = getattr(worker, "WorkerThread", None) or worker._WorkerThread
    consumer = getattr(worker, "ConsumerThread", None) or worker._ConsumerThread
    patches.around(thread, "process_message", lambda _, message: setting(_processing, message))
    patches.around(consumer, "handle_delayed_messages", lambda _: setting(_releasing, True))
    patches.wrap(Actor, "__call__", _calling)
    calls: dict[str, KnownCall] = {
        "send": EnqueueMethod(lambda actor, /, *a, **k: _send(actor, args=a, kwargs=k)),
        "send_with_options": EnqueueMethod(_send),
        "message": BuilderMethod(lambda actor, /, *a, **k: _send(actor, args=a, kwargs=k)),
        "message_with_options": BuilderMethod(_send),
    }
    call_registry.declare(patches, Actor, calls)
    call_registry.declare(patches, GenericActor, calls)


def _send(actor: Any, /, *, args: Any = (), kwargs: Any = None, **options: Any) -> Publication:
    return Publication(
        NAME,
        actor.actor_name,
        tuple(args),
        dict(kwargs or {}),
        function=actor.fn,
        task=actor,
        client=actor.broker,
        delayed=bool(options.get("delay")),
        delay=_seconds(options.get("delay")),
    )


def _described(broker: Any, message: Any, delay: Any = None) -> Publication:
    actor = getattr(broker, "actors", {}).get(message.actor_name)
    return Publication(
        NAME,
        message.actor_name,
        tuple(message.args),
        dict(message.kwargs),
        function=getattr(actor, "fn", None),
        task=actor,
        client=broker,
        job_id=message.message_id,
        delayed=bool(delay),
        delay=_seconds(delay),
    )


def _enqueue(broker: Any, /, message: Any, delay: Any = None, **_: Any) -> Publication | None:
    current = _processing.get()
    is_retry = current is not None and current.message_id == message.message_id
    return None if is_retry or _releasing.get() else _described(broker, message, delay)


def _sketch(kind: type, children: Any) -> Unbuilt:
    return Unbuilt(kind, children=children if type(children) in (list, tuple) else [], broker=None)


def _run(whole: Any, /, *, delay: Any = None) -> Publication | None:
    parts = list(_parts(whole, whole.broker))
    if not parts and type(whole) is not Unbuilt:
        return None
    publication = JobBatch(NAME, parts)
    publication.delayed, publication.turns = bool(delay), partial(_turns, whole, whole.broker)
    return publication


def _turns(whole: Any, broker: Any) -> list[Turn]:
    children = vars(whole).get("children") or vars(whole).get("messages", ())
    is_pipeline = issubclass(call_registry.kind_of(whole), pipeline)
    turns: list[Turn] = []
    for child in map(reveal, children):
        if isinstance(child, group | pipeline | Unbuilt):
            turns += _turns(child, broker)
        elif is_pipeline and turns:
            # The option counts on the message itself, or on the actor before it.
            options = (getattr(each, "options", {}) for each in (child, turns[-1].job.task))
            feed = None if any(each.get("pipe_ignore") for each in options) else _fed
            turns += [Turn(job, turns[-1:], feed) for job in _parts(child, broker)]
        else:
            turns += map(Turn, _parts(child, broker))
    return turns


def _fed(job: Publication, results: list[Any]) -> Publication:
    return replace(job, args=(*job.args, *results))


def _parts(node: Any, broker: Any) -> Iterator[Publication]:
    node = reveal(node)
    if isinstance(node, Publication):
        yield node
    elif isinstance(node, group | pipeline | Unbuilt):
        in_turn = issubclass(call_registry.kind_of(node), pipeline)
        children = vars(node).get("children") or vars(node).get("messages", ())
        for place, child in enumerate(children):
            for part in _parts(child, broker):
                part.withheld |= in_turn and place > 0
                yield part
    elif node is not None:
        yield _described(broker, node)


def _calling(original: Function) -> Function:
    def call(actor: Any, /, *args: Any, **kwargs: Any) -> Any:
        job, attempt = None, 1
        if (enqueued := in_progress()) and enqueued.library == NAME:
            # A broker for tests that runs the actor at once.
            job = _send(actor, args=args, kwargs=kwargs)
            job.job_id = enqueued.job_id
        elif (message := _processing.get()) is not None and not _in_actor.get():
            job = describe_run(_described, actor.broker, message)
            attempt += message.options.get("retries") or 0
        with setting(_in_actor, True), running(job, attempt):
            return original(actor, *args, **kwargs)

    return call


def _seconds(delay: object) -> float | None:
    """Dramatiq counts in milliseconds."""
    return delay / 1000 if isinstance(delay, int | float) else seconds_until(delay)
