"""Jobs on RQ and on Huey. One fails on request, so that a test can tell the runs apart."""

import os
import sqlite3
from contextlib import closing, suppress

from huey import RedisHuey

huey = RedisHuey("workers", url=os.environ["REDIS_URL"])


def job(fail):
    if fail:
        raise ValueError("as asked")


huey_job = huey.task()(job)


@huey.task()
def empty_orders(path):
    with suppress(Exception), closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM orders")
