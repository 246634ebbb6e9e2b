"""confluent-kafka. Its own thread sends a message soon after `produce`, with or without `flush`."""

from __future__ import annotations

import sys
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.messages import BrokerTransaction, message, text_of
from racekit.probes.enqueues.wrapping import observe, observe_transaction
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("confluent-kafka", ("confluent_kafka",))
_TRANSACTION = ("begin_transaction", "commit_transaction", "abort_transaction")


def attach(patches: Patches) -> None:
    producer = sys.modules["confluent_kafka.cimpl"].Producer
    # A subclass in its place would miss the producers that exist already.
    patches.unseal(producer)
    _observe(patches, producer)
    if hasattr(producer, "produce_batch"):
        observe(patches, producer, "produce_batch", _produce_batch)
    call_registry.declare_telltale(patches, "produce", _produce_on_a_mock)


def attach_to_asyncio(patches: Patches) -> None:
    _observe(patches, sys.modules["confluent_kafka.aio"].AIOProducer)


def _observe(patches: Patches, producer: type) -> None:
    observe(patches, producer, "produce", _produce)
    observe_transaction(patches, producer, BrokerTransaction(lasts=False), *_TRANSACTION)
    call_registry.declare_client(patches, producer)


def _produce(producer: Any, /, topic: Any, value: Any = None, *_: Any, **__: Any) -> Publication:
    return message(ROUTE, topic, value, client=producer)


def _produce_batch(
    producer: Any, /, topic: Any, messages: Any, *_: Any, **__: Any
) -> Publication | None:
    # The asyncio producer sends its buffer this way, and each of those has been seen.
    if not messages or sys._getframe(2).f_code.co_name == "_produce_batch_and_poll":
        return None
    return message(ROUTE, topic, *(each.get("value") for each in messages), client=producer)


def _produce_on_a_mock(path: str, /, *args: Any, **kwargs: Any) -> Publication | None:
    topic = text_of(args[0] if args else kwargs.get("topic"))
    is_ours = "topic" in kwargs or "producer" in path.lower() or {"key", "value"} & set(kwargs)
    return _produce(None, *args, **kwargs) if topic and is_ours else None


LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"confluent_kafka": attach, "confluent_kafka.aio": attach_to_asyncio},
    source=InSource(
        "confluent_kafka",
        enqueues=[r"confluent_kafka\.(\w+\.)*\w*Producer\(\)\.produce(_batch)?"],
        looks_like=r"producer(\(\))?\.produce$",
    ),
    only_messages=True,
)
