import os

import dramatiq
from dramatiq.brokers.stub import StubBroker
from redis import Redis
from rq import Queue
from taskiq import InMemoryBroker

from hotel.db import Booking, Session

dramatiq_broker = StubBroker()
taskiq_broker = InMemoryBroker()
redis = Redis.from_url(os.environ["REDIS_URL"])
queue = Queue(connection=redis)
inline_queue = Queue("inline", connection=redis, is_async=False)


@dramatiq.actor(broker=dramatiq_broker)
def send_confirmation(booking_id):
    pass


@taskiq_broker.task
async def notify_guest(booking_id):
    return booking_id


def prepare_room(booking_id):
    return booking_id


def book_spare_room():
    with Session.begin() as session:
        session.add(Booking(status="spare"))
