import os

import django
import redis
from celery import Celery, signals
from django.core.mail import send_mail

import racekit

django.setup()

from receipts.models import Order  # noqa: E402

app = Celery(broker=os.environ["REDIS_URL"], set_as_current=True)
app.set_default()
signalling = redis.Redis.from_url(os.environ["REDIS_URL"], socket_timeout=None)


@app.task
def send_receipt(order_id, email):
    status = Order.objects.get(pk=order_id).status
    signalling.hset("saw", order_id, status)
    racekit.observe(state=f"status={status}")
    if status != "paid":
        racekit.observe(skipped="not paid")
    else:
        send_mail("Your receipt", "Thank you.", "shop@example.com", [email])


@signals.task_postrun.connect
def announce_the_end(task_id, **_):
    # A sorted set, since a push to a list would be recorded as a message.
    signalling.zadd(f"finished:{task_id}", {"done": 1})


def wait_for(job):
    if not signalling.bzpopmin([f"finished:{job.id}"], timeout=60):
        raise TimeoutError(job.id)
    signalling.zadd(f"finished:{job.id}", {"done": 1})
