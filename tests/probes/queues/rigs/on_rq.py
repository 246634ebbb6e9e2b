from datetime import timedelta

from redis import Redis
from rq import Queue, Retry, SimpleWorker

from tests.probes.queues.rigs.common import MODE, REDIS_URL, body

queue = Queue(connection=Redis.from_url(REDIS_URL), is_async=MODE != "inline")
mock_point = Queue, "enqueue"


class Worker(SimpleWorker):
    """Takes no commands: RQ can wait a minute for the thread that listens for them to stop."""

    def subscribe(self):
        self.pubsub_thread = None


def receipt(value):
    body(value)


def send(value):
    queue.enqueue(receipt, value, retry=Retry(1) if queue.is_async else None)


def send_later(value):
    queue.enqueue_in(timedelta(minutes=10), receipt, value)


def work(wait):
    Worker([queue], connection=queue.connection).work(burst=True)
