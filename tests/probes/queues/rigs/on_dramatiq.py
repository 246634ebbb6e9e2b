import dramatiq
from dramatiq.brokers.redis import RedisBroker

from tests.probes.queues.rigs.common import REDIS_URL, body

broker = RedisBroker(url=REDIS_URL)


@dramatiq.actor(broker=broker, max_retries=1, min_backoff=1, max_backoff=2)
def receipt(value):
    body(value)


mock_point = dramatiq.Actor, "send"


def send(value):
    receipt.send(value)


def send_later(value):
    receipt.send_with_options(args=(value,), delay=600_000)


def work(wait):
    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=20)
    worker.start()
    wait()
    worker.stop()
