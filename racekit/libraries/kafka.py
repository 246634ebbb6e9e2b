"""kafka-python. Its own thread sends a message soon after `send`, with or without `flush`."""

from __future__ import annotations

import sys
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.messages import BrokerTransaction, message, text_of
from racekit.probes.enqueues.wrapping import observe, observe_transaction
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("kafka-python", ("kafka",))
_TRANSACTION = ("begin_transaction", "commit_transaction", "abort_transaction")


def attach(patches: Patches) -> None:
    producer = sys.modules["kafka.producer.kafka"].KafkaProducer
    observe(patches, producer, "send", _send)
    if hasattr(producer, "begin_transaction"):
        observe_transaction(patches, producer, BrokerTransaction(lasts=False), *_TRANSACTION)
    call_registry.declare_client(patches, producer)
    call_registry.declare_telltale(patches, "send", _send_on_a_mock)


def _send(producer: Any, /, topic: Any, value: Any = None, *_: Any, **__: Any) -> Publication:
    return message(ROUTE, topic, value, client=producer)


def _send_on_a_mock(path: str, /, *args: Any, **kwargs: Any) -> Publication | None:
    is_ours = "producer" in path.lower() and text_of(args[0] if args else kwargs.get("topic"))
    return _send(None, *args, **kwargs) if is_ours else None


LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"kafka.producer.kafka": attach},
    source=InSource(
        "kafka",
        enqueues=[r"kafka\.(\w+\.)*KafkaProducer\(\)\.send"],
        looks_like=r"producer(\(\))?\.send$",
    ),
    only_messages=True,
)
