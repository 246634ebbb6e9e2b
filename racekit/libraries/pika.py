"""pika. All but the thread-safe adapter's channels end in `Channel.basic_publish`."""

from __future__ import annotations

import sys
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import builds
from racekit.probes.enqueues.messages import BrokerTransaction, message, text_of
from racekit.probes.enqueues.wrapping import observe, observe_transaction
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("pika", ("pika",))


def attach(patches: Patches) -> None:
    from pika.adapters.blocking_connection import BlockingChannel, BlockingConnection
    from pika.channel import Channel

    # A channel stays in this mode once it has been selected.
    transaction = BrokerTransaction(lasts=True)
    observe(patches, Channel, "basic_publish", _basic_publish)
    observe_transaction(patches, Channel, transaction, "tx_select", "tx_commit", "tx_rollback")
    call_registry.declare_client(
        patches, BlockingChannel, basic_publish=call_registry.EnqueueMethod(_basic_publish)
    )
    call_registry.declare_client(patches, BlockingConnection, channel=builds(BlockingChannel))
    call_registry.declare_telltale(patches, "basic_publish", _basic_publish)


def attach_to_thread_safe(patches: Patches) -> None:
    module = sys.modules["pika.adapters.thread_safe_connection"]
    observe(patches, module.Channel, "basic_publish", _basic_publish)
    call_registry.declare_client(patches, module.Connection, channel=builds(module.Channel))


def _basic_publish(
    channel: Any, /, exchange: Any, routing_key: Any, body: Any, *_: Any, **__: Any
) -> Publication:
    names = text_of(exchange), text_of(routing_key)
    return message(ROUTE, "/".join(filter(None, names)), body, client=channel)


LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"pika": attach, "pika.adapters.thread_safe_connection": attach_to_thread_safe},
    source=InSource(
        "pika",
        enqueues=[r"pika\.(\w+\.)*BlockingConnection\(\)\.channel\(\)\.basic_publish"],
        unmistakable=["basic_publish"],
    ),
    only_messages=True,
)
