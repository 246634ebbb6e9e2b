"""racekit's job table. It always writes history."""

from threading import Thread

import psycopg
from roles import arguments, perform, play

from racekit import queue
from racekit.queue import schema


def work():
    handlers = {"noop": lambda job: perform(job.payload)}
    for _ in range(concurrency):
        Thread(target=queue.Worker(url, handlers, batch_size=batch_size).run).start()


url, batch_size, concurrency = arguments()
db = psycopg.connect(url, autocommit=True)
play(
    install=lambda: schema.install(db),
    enqueue_many=lambda payloads: queue.enqueue_many(db, "noop", payloads),
    enqueue=lambda payload: queue.enqueue(db, "noop", payload),
    work=work,
)
