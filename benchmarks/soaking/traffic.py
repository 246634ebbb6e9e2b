"""The soak's producers and consumer. Committed jobs count up from 0, rolled-back ones down."""

import json
import random
import threading
from contextlib import suppress
from functools import partial
from itertools import islice

import amqp
import kombu
import psycopg

from racekit import queue

RELAY_EVERY = 10
LARGEST_TRANSACTION = 20
PRODUCERS = 2
MESSAGES_AT_ONCE = 100


def broker_queues(name):
    return f"celery-{name}", f"dramatiq-{name}"


class Traffic:
    """Producers go no further than `allowed`, so that work remains for every fault."""

    def __init__(self, dsn, broker_url, name, jobs, seed):
        self.allowed, self.rolled_back, self.repeats_dropped = 0, [], 0
        self.ended = threading.Event()
        self._dsn, self._broker_url, self._queues = dsn, broker_url, broker_queues(name)
        self._no_more_messages = False
        chance, self._plan, start = random.Random(seed), [], 0
        while start < jobs:
            end = min(jobs, start + chance.randint(1, LARGEST_TRANSACTION))
            undo = chance.choice(["transaction", "savepoint", *[None] * 8])
            self._plan.append((range(start, end), undo))
            start = end

    def produce(self, share):
        with _Link(self._dsn, self.ended) as link:
            for numbers, undo in self._plan[share::PRODUCERS]:
                while numbers.start >= self.allowed:
                    if self.ended.wait(0.05):
                        return
                link.retry(_order, numbers, undo)
                if undo:
                    self.rolled_back.extend(numbers)

    def consume(self):
        with _Link(self._dsn, self.ended) as link:
            while not self.ended.wait(0.05):
                broker = kombu.Connection(self._broker_url)
                # The broker may be down, or may not have its queues yet.
                with suppress(OSError, amqp.AMQPError, kombu.exceptions.OperationalError):
                    return self._consume_from(broker.channel(), link)
                broker.collect()

    def drain(self):
        self._no_more_messages = True

    def _consume_from(self, channel, link):
        while True:
            last_look = self._no_more_messages
            messages = [
                message
                for name in self._queues
                for message in islice(
                    iter(partial(channel.basic_get, name), None), MESSAGES_AT_ONCE
                )
            ]
            if messages:
                self.repeats_dropped += link.retry(_receive, messages) or 0
                channel.basic_ack(messages[-1].delivery_tag, multiple=True)
            elif last_look or self.ended.wait(0.1):
                return channel.connection.close()


def _order(db, numbers, undo, *, again):
    # A COMMIT whose answer was lost may have happened. One that was answered is never checked.
    if again and db.execute("SELECT FROM orders WHERE n = %s", [numbers.start]).rowcount:
        return
    if undo == "transaction":
        _enqueue_and_undo(db, numbers)
    with db.transaction():
        db.execute("INSERT INTO orders VALUES (%s)", [numbers.start])
        if undo == "savepoint":
            _enqueue_and_undo(db, numbers)
        queue.enqueue_many(db, "work", numbers, queue="work")
        for number in numbers:
            if number % RELAY_EVERY == 0:
                queue.enqueue(db, "relay", number, queue="relay")


def _enqueue_and_undo(db, numbers):
    with db.transaction(force_rollback=True):
        for role in ("work", "relay"):
            queue.enqueue_many(db, role, [-1 - number for number in numbers], queue=role)


def _receive(db, messages, *, again):
    repeats = 0
    with db.transaction():
        for message_id, number in map(_id_and_number, messages):
            if queue.first_delivery(db, message_id):
                db.execute("INSERT INTO effects VALUES ('relay', %s)", [number])
            else:
                repeats += 1
    return repeats


def _id_and_number(message):
    body = json.loads(message.body)
    if isinstance(body, dict):
        return body["message_id"], body["args"][0]
    return message.headers["id"], body[0][0]


class _Link:
    """A connection that outlasts a crash of the server."""

    def __init__(self, dsn, ended):
        self._dsn, self._ended, self._db = dsn, ended, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._db:
            self._db.close()

    def retry(self, action, *args):
        again = False
        while not self._ended.is_set():
            with suppress(psycopg.OperationalError):
                if self._db is None or self._db.closed:
                    self._db = psycopg.connect(self._dsn, autocommit=True)
                return action(self._db, *args, again=again)
            again = True
            self._ended.wait(0.05)
        return None
