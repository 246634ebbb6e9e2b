"""Procrastinate, with an async task. It has no batched fetch, so it gets concurrency instead."""

import logging

import procrastinate
import uvloop
from roles import arguments, perform, play

# It warns of an app in the main module, which matters only to tasks that are found by import.
logging.getLogger("procrastinate").setLevel(logging.ERROR)
url, _, concurrency = arguments()
connector = procrastinate.PsycopgConnector(conninfo=url, min_size=1, max_size=concurrency + 1)
app = procrastinate.App(connector=connector)


@app.task(name="noop")
async def noop(**payload):
    perform(payload)


async def connect():
    await app.open_async()


run = uvloop.new_event_loop().run_until_complete
run(connect())
play(
    install=lambda: run(app.schema_manager.apply_schema_async()),
    enqueue_many=lambda payloads: run(noop.batch_defer_async(*payloads)),
    enqueue=lambda payload: run(noop.defer_async(**payload)),
    work=lambda: run(app.run_worker_async(concurrency=concurrency)),
)
run(connector.close_async())
