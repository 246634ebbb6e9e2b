from datetime import timedelta

import psycopg
from pgqueuer import PsycopgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from tests.probes.queues.rigs.common import CONNINFO, body

mock_point = Queries, "enqueue"
opened = []


class Driver(PsycopgDriver):
    async def add_listener(self, channel, callback):
        """Listening would hold the connection for a second at a time. The worker polls."""


async def prepare():
    connection = await psycopg.AsyncConnection.connect(CONNINFO, autocommit=True)
    opened.append(Queries(Driver(connection)))
    await opened[0].install()


async def send(value):
    await opened[0].enqueue("receipt", value.encode())


async def send_twice(value):
    for _ in range(2):
        await opened[0].enqueue("receipt", value.encode(), dedupe_key="once", on_conflict="skip")


async def send_later(value):
    await opened[0].enqueue("receipt", value.encode(), execute_after=timedelta(minutes=10))


async def work(wait):
    manager = QueueManager(opened[0])

    @manager.entrypoint("receipt")
    async def receipt(job):
        body(job.payload.decode())

    await manager.run(dequeue_timeout=timedelta(seconds=0.05), mode=QueueExecutionMode.drain)
