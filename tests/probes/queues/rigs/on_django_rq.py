from datetime import timedelta

import django
from django.conf import settings

from tests.probes.queues.rigs.common import REDIS_URL, body

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    RQ_QUEUES={"default": {"URL": REDIS_URL}},
)
django.setup()

import django_rq  # noqa: E402
from django.db import transaction  # noqa: E402

atomic = transaction.atomic
mock_point = django_rq, "get_queue"


def receipt(value):
    body(value)


def send(value):
    django_rq.get_queue().enqueue(receipt, value)


def send_later(value):
    django_rq.get_queue().enqueue_in(timedelta(minutes=10), receipt, value)


def work(wait):
    django_rq.get_worker(worker_class="tests.probes.queues.rigs.rq_worker.Worker").work(burst=True)
