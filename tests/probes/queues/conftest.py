import pytest
from redis import Redis
from rq import Queue

from racekit.libraries import QUEUES
from racekit.probes import stream
from racekit.probes.mocks import MOCKS
from racekit.probes.registry import probing
from tests.probes.queues.listener import Heard
from tests.redis_server import redis_url  # noqa: F401


@pytest.fixture
def heard():
    listener = Heard()
    with probing(QUEUES + MOCKS), stream.listening(listener):
        yield listener


@pytest.fixture
def queue(redis_url):  # noqa: F811
    with Redis.from_url(redis_url) as connection:
        connection.flushall()
        yield Queue(connection=connection)
