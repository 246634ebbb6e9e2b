"""What the soak's workers and relays run."""

import os
import time
from functools import cache
from pathlib import Path

import celery
import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.soaking.traffic import RELAY_EVERY, broker_queues
from racekit import queue

FOLDER = Path(os.environ["SOAK_FOLDER"])


def work(job):
    job.db.execute("INSERT INTO effects VALUES ('work', %s)", [job.payload])
    _ran("work", job)


def relay(job):
    _publishers()[job.payload // RELAY_EVERY % 2](job)
    _ran("relay", job)


def _ran(role, job):
    # Outside the database, so that a run which was rolled back still shows.
    _runs().write(f"{role} {job.payload}\n".encode())
    # Only on a first attempt, or one job could meet enough crashes to be dead-lettered.
    if job.attempt == 1:
        _stand_still_if_asked(role, job.payload)


def _stand_still_if_asked(role, number):
    """The one process that wins the rename stays here, its effect made and its job unfinished."""
    held = FOLDER / f"held.{role}.{os.getpid()}.{number}"
    try:
        (FOLDER / f"hold.{role}").rename(held)
    except FileNotFoundError:
        return
    while held.exists():
        time.sleep(0.005)


@cache
def _runs():
    return (FOLDER / "runs").open("ab", buffering=0)


@cache
def _publishers():
    """Celery and Dramatiq, each with its default settings, in which confirms are off."""
    url, (for_celery, for_dramatiq) = os.environ["SOAK_BROKER"], broker_queues(FOLDER.name)
    app, broker = celery.Celery(broker=url), RabbitmqBroker(url=url)
    app.task(_consumed_by_the_soak, name="soak.relay", queue=for_celery)
    dramatiq.actor(
        _consumed_by_the_soak, actor_name="relay", queue_name=for_dramatiq, broker=broker
    )
    return queue.relay_to(app), queue.relay_to(broker)


def _consumed_by_the_soak(number):
    raise NotImplementedError("the soak's own consumer reads these messages")
