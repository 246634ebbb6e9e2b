"""kombu, used without Celery. `SimpleQueue.put` ends in `Producer.publish`."""

from __future__ import annotations

import sys
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, Unbuilt
from racekit.probes.enqueues.messages import message, text_of
from racekit.probes.enqueues.wrapping import observe
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("kombu", ("kombu",))


def attach(patches: Patches) -> None:
    producer = sys.modules["kombu.messaging"].Producer
    observe(patches, producer, "publish", _publish)
    call_registry.declare(patches, producer, {"__enter__": call_registry.ITSELF})
    call_registry.declare_class(patches, producer, _unbuilt_producer)
    call_registry.declare_telltale(patches, "publish", _publish_on_a_mock)


def attach_to_connection(patches: Patches) -> None:
    connection = sys.modules["kombu.connection"].Connection
    queue = BuilderMethod(lambda _, /, name, *__, **___: Unbuilt(_SimpleQueue, name=name))
    call_registry.declare_client(
        patches,
        connection,
        Producer=BuilderMethod(_producer_of),
        SimpleQueue=queue,
        SimpleBuffer=queue,
    )
    put = EnqueueMethod(_put)
    call_registry.declare_client(patches, _SimpleQueue, put=put, put_nowait=put)


class _SimpleQueue:
    """What a mocked connection gives."""


def _put(queue: Any, /, *args: Any, **kwargs: Any) -> Publication:
    name = getattr(queue.name, "name", queue.name)
    return message(ROUTE, name, args[0] if args else kwargs["message"])


def _producer_of(connection: object, /, *args: Any, **kwargs: Any) -> Unbuilt:
    from kombu.messaging import Producer

    return _unbuilt_producer(Producer, *args, **kwargs)


def _unbuilt_producer(
    kind: type,
    /,
    channel: Any = None,
    exchange: Any = None,
    routing_key: Any = "",
    *_: Any,
    **__: Any,
) -> Unbuilt:
    return Unbuilt(kind, exchange=exchange, routing_key=routing_key)


def _publish(
    producer: Any, /, body: Any, routing_key: Any = None, *_: Any, exchange: Any = None, **__: Any
) -> Publication:
    if exchange is None:
        exchange = getattr(producer, "exchange", None)
    if routing_key is None:
        routing_key = getattr(producer, "routing_key", None)
    names = text_of(getattr(exchange, "name", exchange)), text_of(routing_key)
    return message(ROUTE, "/".join(filter(None, names)), body)


def _publish_on_a_mock(path: str, /, *args: Any, **kwargs: Any) -> Publication | None:
    return _publish(None, *args, **kwargs) if {"exchange", "routing_key"} <= set(kwargs) else None


_CONNECTION = r"kombu\.(connection\.)?Connection\(\)"
LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"kombu.messaging": attach, "kombu.connection": attach_to_connection},
    source=InSource(
        "kombu",
        enqueues=[
            rf"(kombu\.(messaging\.)?|{_CONNECTION}\.)Producer\(\)\.publish",
            rf"{_CONNECTION}\.SimpleQueue\(\)\.put",
        ],
        looks_like=r"producer(\(\))?\.publish$",
    ),
    only_messages=True,
)
