"""Django Channels: what is sent to a channel or a group, on any layer."""

from __future__ import annotations

import sys
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod, builds
from racekit.probes.enqueues.messages import message
from racekit.probes.enqueues.wrapping import observe, observe_subclasses
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, Route

ROUTE = Route("Channels", ("channels", "channels_redis"))
_METHODS = ("send", "group_send")


def attach(patches: Patches) -> None:
    layers = sys.modules["channels.layers"]
    base = layers.BaseChannelLayer
    observe_subclasses(patches, base, _METHODS, _send)
    call_registry.declare(patches, base, dict.fromkeys(_METHODS, EnqueueMethod(_send)))
    call_registry.declare_function(patches, layers.get_channel_layer, builds(base))
    call_registry.declare_telltale(patches, "group_send", _send)


def attach_to_pubsub(patches: Patches) -> None:
    """This layer has no base class, and hands each call to one that belongs to the event loop."""
    pubsub = sys.modules["channels_redis.pubsub"]
    for name in _METHODS:
        observe(patches, pubsub.RedisPubSubLoopLayer, name, _send)
    known = dict.fromkeys(_METHODS, EnqueueMethod(_send))
    call_registry.declare(patches, pubsub.RedisPubSubChannelLayer, known)
    call_registry.declare_function(patches, pubsub._async_proxy, EnqueueMethod(_proxied))


def _send(layer: object, /, *args: Any, **kwargs: Any) -> Publication:
    named = (kwargs[key] for key in ("channel", "group", "message") if key in kwargs)
    return message(ROUTE, *args, *named)


def _proxied(layer: object, name: str, /, *args: Any, **kwargs: Any) -> Publication | None:
    return _send(layer, *args, **kwargs) if name in _METHODS else None


LIBRARY = QueueLibrary(
    ROUTE.library,
    probes={"channels.layers": attach, "channels_redis.pubsub": attach_to_pubsub},
    source=InSource(
        "channels",
        enqueues=[r"channels\.layers\.get_channel_layer\(\)\.(group_)?send"],
        unmistakable=["group_send"],
    ),
    only_messages=True,
)
