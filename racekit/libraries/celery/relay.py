"""Relays the outbox's jobs to Celery."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from racekit.errors import NotPublishedError, OutageError
from racekit.libraries import base
from racekit.libraries.base import REJECTED, RelayTarget, TaskCall, outage, refusal

_NO_QUEUE = "no queue is bound to its route. Check the task's routing."


class CeleryTarget(RelayTarget):
    """Publishes on connections of its own, since those in the app's pool may have no confirms."""

    def __init__(self, client: Any) -> None:
        # As Celery's worker does. In a Django project, this also sets Django up.
        client.loader.import_default_modules()
        if client.conf.task_always_eager:
            raise ValueError(
                "with task_always_eager, Celery would run the jobs here and drop those that fail. "
                "Turn it off in the relay's settings"
            )
        transport = client.connection_for_write().transport
        if transport.driver_type == "amqp" and transport.driver_name != "py-amqp":
            raise ValueError(
                f"{transport.driver_name} has no publisher confirms. "
                "Begin the relay's broker URL with pyamqp://"
            )
        self.in_memory = transport.driver_type == "memory"
        self._app, self._thread = client, threading.local()

    def task_names(self) -> Iterable[str]:
        # Otherwise "group" or "map" would stand for one of Celery's own tasks.
        return [name for name in self._app.tasks if not name.startswith("celery.")]

    def task_named(self, name: str) -> Any:
        return self._app.tasks.get(name)

    def how_to_add(self, name: str) -> str:
        return "If it is this app's, add its module to the app's `include`."

    def publish(self, call: TaskCall) -> None:
        if producer := getattr(self._thread, "producer", None):
            try:
                return self._send(call, producer)
            except OutageError as error:
                # A connection that was closed while idle says nothing about the broker.
                if isinstance(error.__cause__, TimeoutError):
                    raise
        return self._send(call, self._connect())

    def _connect(self) -> Any:
        connection = self._app.connection_for_write(transport_options={"confirm_publish": True})
        # Kombu's own retries can go on forever, and would open a socket that has no time limit.
        connection.ensure = lambda _, operation, **policy: operation
        try:
            # One try for each of the failover URLs, without a pause.
            tries = len(connection.alt)
            connection.ensure_connection(max_retries=tries, interval_start=0, interval_step=0)
            if connection.transport.driver_type == "amqp":
                connection.connection.sock.settimeout(base.PATIENCE_SECONDS)
            return self._app.amqp.Producer(connection.default_channel, auto_declare=False)
        except Exception as error:
            connection.collect()
            raise outage(error) from error

    def _send(self, call: TaskCall, producer: Any) -> None:
        from kombu.exceptions import OperationalError

        send = (
            partial(self._app.send_task, call.name) if call.task is None else call.task.apply_async
        )
        connection, confirmed = producer.connection, list[str]()
        producer.publish = partial(self._publish_message, producer, confirmed)
        self._thread.producer = None
        try:
            send(call.args, call.kwargs, task_id=call.id, producer=producer)
        except BaseException as error:
            # A confirm that is still on its way would be taken for the next message's.
            with suppress(Exception):
                connection.collect()
            if isinstance(error, OperationalError):
                cause = error.__cause__ or error
                raise outage(cause) from cause
            raise
        self._thread.producer = producer
        if not confirmed:
            raise NotPublishedError(
                f"the apply_async of {call.name} returned without a publish that the relay could "
                "confirm, so the job stays in the table. It must publish at once, and pass its "
                "options on."
            )

    def _publish_message(
        self, producer: Any, confirmed: list[str], body: Any, **options: Any
    ) -> Any:
        """Stands in for the producer's `publish`, which is below any task's own `apply_async`."""
        from amqp.exceptions import ChannelError, MessageNacked

        # An event for monitors has no correlation id, and may well have no queue either.
        is_task = "correlation_id" in options
        options["mandatory"] = is_task
        try:
            result = type(producer).publish(producer, body, **options)
        except MessageNacked:
            raise refusal(REJECTED) from None
        except ChannelError as error:
            raise refusal(_NO_QUEUE if error.reply_text == "NO_ROUTE" else str(error)) from None
        if is_task:
            if self._was_dropped(producer.channel, options["exchange"], options["routing_key"]):
                raise refusal(_NO_QUEUE)
            confirmed.append(options["correlation_id"])
        return result

    @staticmethod
    def _was_dropped(channel: Any, exchange: Any, routing_key: str) -> bool:
        """On Redis and the like, Kombu does the routing, and ignores `mandatory`."""
        from kombu.transport.virtual import Channel

        name = getattr(exchange, "name", exchange)
        if not name or not isinstance(channel, Channel):
            return False
        kind = channel.typeof(name)
        return kind.type != "fanout" and not kind.lookup(
            channel.get_table(name), name, routing_key, None
        )
