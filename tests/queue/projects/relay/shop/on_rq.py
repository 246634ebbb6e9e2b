import os

from redis import Redis
from rq import Queue, Retry
from rq.decorators import job

connection = Redis.from_url(os.environ["BROKER"])
queue = Queue(f"{os.environ['QUEUE']}-plain", connection=connection)


@job(os.environ["QUEUE"], connection=connection, timeout=900, retry=Retry(max=5), result_ttl=7)
def send_receipt(job_id): ...


def undecorated(): ...
