from celery import Celery
from celery.contrib.testing.worker import start_worker

from tests.probes.queues.rigs.common import MODE, REDIS_URL, body

app = Celery(broker=REDIS_URL)
app.conf.task_always_eager = MODE == "inline"


@app.task(autoretry_for=[ValueError], max_retries=1, default_retry_delay=0)
def receipt(value):
    body(value)


mock_point = receipt, "delay"


def send(value):
    receipt.delay(value)


def send_later(value):
    receipt.apply_async([value], countdown=600)


def work(wait):
    with start_worker(app, perform_ping_check=False):
        wait()
