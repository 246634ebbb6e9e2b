"""What the relay knows of each queue library: its tasks, and how to be sure of a publish."""

from __future__ import annotations

import copy
import inspect
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from racekit.queue.job import NotPublishedError, OutageError

# How long RabbitMQ may stay silent or block a publish. The batch's transaction is open meanwhile.
PATIENCE_SECONDS = 30.0


class TaskCall(NamedTuple):
    name: str
    task: Any
    """The library's own object, or None for another codebase's task."""
    args: list[Any]
    kwargs: dict[str, Any]
    id: str


class Broker(ABC):
    """One library's client. The constructor refuses a client that would publish nothing."""

    module: ClassVar[str]
    client_class: ClassVar[str]
    in_memory = False

    @abstractmethod
    def __init__(self, client: Any) -> None: ...

    @abstractmethod
    def task_names(self) -> Iterable[str]:
        """The whole names that a short name may stand for."""

    @abstractmethod
    def task_named(self, name: str) -> Any:
        """The task with exactly this name, or None."""

    @abstractmethod
    def how_to_add(self, name: str) -> str:
        """Advice for a user whose task was not found."""

    @abstractmethod
    def publish(self, call: TaskCall) -> None:
        """Returns only when the broker has the message."""


def _outage(error: BaseException) -> OutageError:
    return OutageError(
        f"the broker is out of reach or blocked, so the jobs stay in the table: {error!r}. "
        "Check its address, its login and its alarms."
    )


def _refusal(reason: str) -> NotPublishedError:
    return NotPublishedError(f"the broker did not take the job, so it stays in the table: {reason}")


_NO_QUEUE = "no queue is bound to its route. Check the task's routing."
_REJECTED = "its queue rejected it, as a full one does."


class CeleryBroker(Broker):
    """Publishes on connections of its own, since those in the app's pool may have no confirms."""

    module, client_class = "celery", "Celery"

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
            except OutageError as outage:
                # A connection that was closed while idle says nothing about the broker.
                if isinstance(outage.__cause__, TimeoutError):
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
                connection.connection.sock.settimeout(PATIENCE_SECONDS)
            return self._app.amqp.Producer(connection.default_channel, auto_declare=False)
        except Exception as error:
            connection.collect()
            raise _outage(error) from error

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
                raise _outage(cause) from cause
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
            raise _refusal(_REJECTED) from None
        except ChannelError as error:
            raise _refusal(_NO_QUEUE if error.reply_text == "NO_ROUTE" else str(error)) from None
        if is_task:
            if self._was_dropped(producer.channel, options["exchange"], options["routing_key"]):
                raise _refusal(_NO_QUEUE)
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


class RQBroker(Broker):
    """A task's name is its import path. A function with `@job` also has a short name."""

    module, client_class = "rq", "Queue"

    def __init__(self, client: Any) -> None:
        if not client.is_async:
            raise ValueError(
                "with is_async=False, RQ would run the jobs here and drop those that fail. "
                "Turn it on in the relay's settings"
            )
        self._queue = client
        self._import_errors: dict[str, str] = {}
        # Only now, so that a short name does not depend on what earlier jobs have imported.
        self._decorated = {
            f"{value.__module__}.{value.__qualname__}": value
            for module in list(sys.modules.values())
            if inspect.ismodule(module)
            for value in list(object.__getattribute__(module, "__dict__").values())
            if type(value) is FunctionType and self._decorator_of(value)
        }

    def task_names(self) -> Iterable[str]:
        return self._decorated

    def task_named(self, name: str) -> Any:
        from rq.utils import import_attribute

        # RQ would take a name without a dot for a built-in function.
        if "." not in name:
            return None
        try:
            function = import_attribute(name)
        except Exception as error:
            self._import_errors[name] = f"{type(error).__name__}: {error}"
            return None
        return function if callable(function) else None

    def how_to_add(self, name: str) -> str:
        advice = "Name a function by its import path, or give it @job and import it with the queue."
        error = self._import_errors.pop(name, None)
        return f"Importing it raised {error}. {advice}" if error else advice

    def publish(self, call: TaskCall) -> None:
        import redis

        queue, options = self._destination(call.task)
        if not queue.is_async:
            raise NotPublishedError(
                f"the queue {queue.name!r} has is_async=False and would run the job here, so the "
                "job stays in the table. Turn it on in the relay's settings."
            )
        options |= {"args": call.args, "kwargs": call.kwargs, "job_id": call.id}
        # django-rq's own method can hold a job for the end of a request, which never comes here.
        enqueue = getattr(queue, "original_enqueue_call", queue.enqueue_call)
        try:
            enqueue(call.name, **options)
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise _outage(error) from error

    def _destination(self, function: Any) -> tuple[Any, dict[str, Any]]:
        """The queue and the options that the function's `delay` would use."""
        if (decorator := self._decorator_of(function)) is None:
            return self._queue, {}
        queue = decorator.queue
        if isinstance(queue, str):
            queue = decorator.queue_class(name=queue, connection=decorator.connection)
        # The real `delay` would take a payload's "job_id" for an option. A copy of the decorator
        # on a queue that only reports gives the options, whichever this version of RQ has.
        reporting = copy.copy(decorator)
        reporting.queue = SimpleNamespace(enqueue_call=lambda _, **options: options)
        return queue, sys.modules["rq.decorators"].job.__call__(reporting, lambda: None).delay()

    @staticmethod
    def _decorator_of(function: Any) -> Any:
        """RQ keeps the options nowhere but in the closure of `delay`."""
        delay = getattr(function, "delay", None)
        if type(delay) is not FunctionType or not (module := sys.modules.get("rq.decorators")):
            return None
        decorator = inspect.getclosurevars(delay).nonlocals.get("self")
        return decorator if isinstance(decorator, module.job) else None


class DramatiqBroker(Broker):
    """Turns confirms on in the user's own broker, so that its middleware still applies."""

    module, client_class = "dramatiq", "Broker"

    def __init__(self, client: Any) -> None:
        def is_a(module: str, name: str) -> bool:
            return isinstance(
                client, getattr(sys.modules.get(f"dramatiq.brokers.{module}"), name, ())
            )

        self._broker, self._thread = client, threading.local()
        self.in_memory = is_a("stub", "StubBroker")
        self._on_rabbitmq = is_a("rabbitmq", "RabbitmqBroker")
        if self._on_rabbitmq:
            from dramatiq.brokers.rabbitmq import MAX_ENQUEUE_ATTEMPTS

            client.confirm_delivery = True
            hosts = (
                client.parameters if isinstance(client.parameters, list) else [client.parameters]
            )
            for host in hosts:
                if host.blocked_connection_timeout is None:
                    host.blocked_connection_timeout = PATIENCE_SECONDS / MAX_ENQUEUE_ATTEMPTS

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
                raise _refusal(_REJECTED) from None
            if isinstance(cause, exceptions.AMQPChannelError):
                raise _refusal(repr(cause)) from None
            raise _outage(cause) from error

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
            raise _outage(error) from error


BROKERS: tuple[type[Broker], ...] = (CeleryBroker, RQBroker, DramatiqBroker)
