from datetime import timedelta

from redis import Redis
from rq import Queue, Retry

from tests.probes.queues.rigs.common import MODE, REDIS_URL, body
from tests.probes.queues.rigs.rq_worker import Worker

queue = Queue(connection=Redis.from_url(REDIS_URL), is_async=MODE != "inline")
mock_point = Queue, "enqueue"


def receipt(value):
    body(value)


def send(value):
    queue.enqueue(receipt, value, retry=Retry(1) if queue.is_async else None)


def send_later(value):
    queue.enqueue_in(timedelta(minutes=10), receipt, value)


def work(wait):
    Worker([queue], connection=queue.connection).work(burst=True)
