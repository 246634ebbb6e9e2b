import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.brokers.stub import StubBroker

broker, stub = RedisBroker(url=os.environ["BROKER"]), StubBroker()


@dramatiq.actor(broker=broker, queue_name=os.environ["QUEUE"])
def send_receipt(job_id): ...
