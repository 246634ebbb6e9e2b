import queue
import sys
from multiprocessing import Value

import django
from django.conf import settings
from django.core.management import call_command

from tests.probes.queues.rigs.common import MODE, REDIS_URL, body

BROKER = {"orm": "default"} if MODE == "table" else {"redis": REDIS_URL}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    INSTALLED_APPS=["django_q"],
    Q_CLUSTER={"timeout": 60, "retry": 90, **BROKER},
    SECRET_KEY="rig",
    USE_TZ=True,
)
django.setup()
call_command("migrate", verbosity=0)

from django_q.brokers import get_broker  # noqa: E402
from django_q.signing import SignedPackage  # noqa: E402
from django_q.tasks import async_task, schedule  # noqa: E402
from django_q.worker import worker  # noqa: E402

mock_point = sys.modules[__name__], "async_task"


def receipt(value):
    body(value)


def send(value):
    async_task(receipt, value, group="receipts")


def send_later(value):
    schedule(f"{__name__}.receipt", value, repeats=1)


def work(wait):
    broker, tasks = get_broker(), queue.Queue()
    while broker.queue_size():
        for _, package in broker.dequeue():
            tasks.put(SignedPackage.loads(package))
    tasks.put("STOP")
    worker(tasks, queue.Queue(), Value("f", -1))
