"""One job on RQ and on Huey. It fails on request, so that a test can tell the runs apart."""

import os

from huey import RedisHuey

huey = RedisHuey("workers", url=os.environ["REDIS_URL"])


def job(fail):
    if fail:
        raise ValueError("as asked")


huey_job = huey.task()(job)
