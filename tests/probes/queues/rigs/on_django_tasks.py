import importlib
from datetime import timedelta

import django
from django.conf import settings
from django.core.management import call_command
from django.utils import timezone

from tests.probes.queues.rigs.common import MODE, body

PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
IMMEDIATE = f"{PACKAGE}.backends.immediate.ImmediateBackend"

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    INSTALLED_APPS=[] if MODE == "inline" else ["django_tasks_db"],
    TASKS={
        "default": {
            "BACKEND": IMMEDIATE if MODE == "inline" else "django_tasks_db.DatabaseBackend"
        },
        "later": {"BACKEND": f"{PACKAGE}.backends.dummy.DummyBackend"},
    },
    USE_TZ=True,
)
django.setup()
call_command("migrate", verbosity=0)


@importlib.import_module(PACKAGE).task()
def receipt(value):
    body(value)


mock_point = type(receipt), "enqueue"


def send(value):
    receipt.enqueue(value)


def send_directly(value):
    receipt.get_backend().enqueue(receipt, [value], {})


def send_later(value):
    receipt.using(backend="later", run_after=timezone.now() + timedelta(minutes=10)).enqueue(value)


def work(wait):
    call_command("db_worker", "--batch", "--no-startup-delay", "--no-reload", verbosity=0)
