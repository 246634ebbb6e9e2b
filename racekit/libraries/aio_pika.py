"""aio-pika. Every message goes through an exchange."""

from __future__ import annotations

import sys
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, Unbuilt, builds
from racekit.probes.enqueues.messages import BrokerTransaction, message, text_of
from racekit.probes.enqueues.wrapping import observe, observe_transaction
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("aio-pika", ("aio_pika",))


def attach(patches: Patches) -> None:
    import aio_pika
    from aio_pika.transaction import Transaction

    observe(patches, aio_pika.Exchange, "publish", _publish)
    transaction = BrokerTransaction(lasts=True, client_of=lambda each: each.channel)
    observe_transaction(patches, Transaction, transaction, "select", "commit", "rollback")
    named = BuilderMethod(lambda _, /, name, *__, **___: Unbuilt(aio_pika.Exchange, name=name))
    call_registry.declare_client(
        patches, aio_pika.Channel, declare_exchange=named, get_exchange=named
    )
    call_registry.declare_client(patches, aio_pika.Connection, channel=builds(aio_pika.Channel))
    for connect in (aio_pika.connect, aio_pika.connect_robust):
        call_registry.declare_function(patches, connect, builds(aio_pika.Connection))
    call_registry.declare_telltale(patches, "publish", _publish_on_a_mock)


def _publish(exchange: Any, /, *args: Any, **kwargs: Any) -> Publication:
    given = dict(zip(("message", "routing_key"), args, strict=False)) | kwargs
    names = text_of(getattr(exchange, "name", None)), text_of(given["routing_key"])
    body, channel = getattr(given["message"], "body", None), getattr(exchange, "channel", None)
    return message(ROUTE, "/".join(filter(None, names)), body, client=channel)


def _publish_on_a_mock(path: str, /, *args: Any, **kwargs: Any) -> Publication | None:
    sent = args[0] if args else kwargs.get("message")
    is_ours = isinstance(sent, sys.modules["aio_pika.abc"].AbstractMessage)
    return _publish(None, *args, **kwargs) if is_ours else None


_CHANNEL = r"aio_pika\.(connect(_robust)?\(\)\.channel|(abc\.)?\w*Channel)\(\)"
LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"aio_pika": attach},
    source=InSource(
        "aio_pika",
        enqueues=[
            rf"{_CHANNEL}\.(default_exchange|(declare|get)_exchange\(\))\.publish",
            r"aio_pika\.(abc\.)?\w*Exchange\(\)\.publish",
        ],
        looks_like=r"exchange\.publish$",
    ),
    only_messages=True,
)
