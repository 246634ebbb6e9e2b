"""aiokafka. `send_and_wait` calls `send`."""

from __future__ import annotations

from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod
from racekit.probes.enqueues.messages import BrokerTransaction, message, text_of
from racekit.probes.enqueues.wrapping import observe, observe_transaction
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("aiokafka", ("aiokafka",))
_TRANSACTION = ("begin_transaction", "commit_transaction", "abort_transaction")


def attach(patches: Patches) -> None:
    from aiokafka import AIOKafkaProducer as Producer

    observe(patches, Producer, "send", _send)
    observe(patches, Producer, "send_batch", _send_batch)
    observe_transaction(patches, Producer, BrokerTransaction(lasts=False), *_TRANSACTION)
    call_registry.declare_client(patches, Producer, send_and_wait=EnqueueMethod(_send))
    call_registry.declare_telltale(patches, "send_and_wait", _send)
    call_registry.declare_telltale(patches, "send", _send_on_a_mock)


def _send(producer: Any, /, topic: Any, value: Any = None, *_: Any, **__: Any) -> Publication:
    return message(ROUTE, topic, value, client=producer)


def _send_batch(producer: Any, /, batch: Any, topic: Any, **_: Any) -> Publication:
    return message(ROUTE, topic, client=producer)


def _send_on_a_mock(path: str, /, *args: Any, **kwargs: Any) -> Publication | None:
    is_ours = "producer" in path.lower() and text_of(args[0] if args else kwargs.get("topic"))
    return _send(None, *args, **kwargs) if is_ours else None


LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"aiokafka": attach},
    source=InSource(
        "aiokafka",
        enqueues=[r"aiokafka\.(\w+\.)*AIOKafkaProducer\(\)\.send(_and_wait|_batch)?"],
        unmistakable=["send_and_wait"],
    ),
    only_messages=True,
)
