"""PgQueuer on asyncpg and uvloop, with its default durable tables."""

import json

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from roles import arguments, perform, play


def enqueue_many(payloads):
    encoded = [json.dumps(payload).encode() for payload in payloads]
    run(queries.enqueue(["noop"] * len(encoded), encoded, [0] * len(encoded)))


async def connect():
    return Queries(AsyncpgDriver(await asyncpg.connect(url)))


async def work():
    manager = QueueManager(queries)

    @manager.entrypoint("noop")
    async def noop(job):
        perform(json.loads(job.payload))

    await manager.run(batch_size=batch_size)


url, batch_size, _ = arguments()
run = uvloop.new_event_loop().run_until_complete
queries = run(connect())
play(
    install=lambda: run(queries.install()),
    enqueue_many=enqueue_many,
    enqueue=lambda payload: enqueue_many([payload]),
    work=lambda: run(work()),
)
