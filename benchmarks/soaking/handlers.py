"""What the soak's workers and relay run."""

import json
import os
import time
from functools import cache
from pathlib import Path

import redis

FOLDER = Path(os.environ["SOAK_FOLDER"])


def work(job):
    job.db.execute("INSERT INTO effects VALUES ('work', %s)", [job.payload])
    _ran("work", job)


def relay(job):
    _broker().rpush(FOLDER.name, json.dumps([job.message_id, job.payload]))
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
def _broker():
    return redis.Redis.from_url(os.environ["SOAK_REDIS"])
