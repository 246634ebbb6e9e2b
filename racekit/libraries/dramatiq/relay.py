"""Relays the outbox's jobs to Dramatiq."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from racekit.libraries import base
from racekit.libraries.base import REJECTED, LibraryClass, RelayTarget, TaskCall, outage, refusal

_STUB = LibraryClass("dramatiq.brokers.stub", "StubBroker")
_RABBITMQ = LibraryClass("dramatiq.brokers.rabbitmq", "RabbitmqBroker")


class DramatiqTarget(RelayTarget):
    """Turns confirms on in the user's own broker, so that its middleware still applies."""

    def __init__(self, client: Any) -> None:
        self._broker, self._thread = client, threading.local()
        self.in_memory = _STUB.has_instance(client)
        self._on_rabbitmq = _RABBITMQ.has_instance(client)
        if self._on_rabbitmq:
            from dramatiq.brokers.rabbitmq import MAX_ENQUEUE_ATTEMPTS

            client.confirm_delivery = True
            hosts = (
                client.parameters if isinstance(client.parameters, list) else [client.parameters]
            )
            for host in hosts:
                if host.blocked_connection_timeout is None:
                    host.blocked_connection_timeout = base.PATIENCE_SECONDS / MAX_ENQUEUE_ATTEMPTS

    def task_names(self) -> Iterable[str]:
        return list(self._broker.actors)

    def task_named(self, name: str) -> Any:
        return self._broker.actors.get(name)

    def how_to_add(self, name: str) -> str:
        return "If it is this codebase's, import its actor in the module that has the broker."

    def publish(self, call: TaskCall) -> None:
        from dramatiq import Message

        arguments = {"args": tuple(call.args), "kwargs": call.kwargs}
        if call.task is None:
            message = Message(queue_name="default", actor_name=call.name, options={}, **arguments)
        else:
            message = call.task.message_with_options(**arguments)
        enqueue = self._enqueue_on_rabbitmq if self._on_rabbitmq else self._enqueue_elsewhere
        enqueue(message.copy(message_id=call.id))

    def _enqueue_on_rabbitmq(self, message: Any) -> None:
        from dramatiq import ConnectionClosed
        from pika import exceptions
        from pika.adapters.utils.connection_workflow import AMQPConnectorException

        try:
            self._enqueue_with_confirm(message)
        except (ConnectionClosed, exceptions.AMQPError, AMQPConnectorException, OSError) as error:
            # The broker may have lost the queue, so the next attempt declares it again.
            self._broker.queues_pending.add(message.queue_name)
            cause = error.message if isinstance(error, ConnectionClosed) else error
            if isinstance(cause, exceptions.NackError):
                raise refusal(REJECTED) from None
            if isinstance(cause, exceptions.AMQPChannelError):
                raise refusal(repr(cause)) from None
            raise outage(cause) from error

    def _enqueue_with_confirm(self, message: Any) -> None:
        broker = self._broker
        last_channel, self._thread.channel = getattr(self._thread, "channel", None), None
        if last_channel is None:
            # This thread's channel may be older than the confirms. After an error, a confirm that
            # is still on its way would be taken for the next message's.
            del broker.connection
        # Dramatiq 1 does not ask to hear of a message that has no queue.
        if (channel := broker.channel) is not last_channel:
            channel.basic_publish = partial(channel.basic_publish, mandatory=True)
        broker.enqueue(message)
        if broker.channel is not channel:
            # Dramatiq tried again on a new channel, where it may not have asked.
            broker.channel.queue_declare(message.queue_name, passive=True)
        self._thread.channel = channel

    def _enqueue_elsewhere(self, message: Any) -> None:
        redis = sys.modules.get("redis")
        outages = (redis.ConnectionError, redis.TimeoutError) if redis else ()
        try:
            self._broker.enqueue(message)
        except outages as error:
            raise outage(error) from error
