import json
from importlib.metadata import version

import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from redis import Redis

from shop.models import Customer, Order
from shop.tasks import app

collect_ignore = ["test_safe_rq_deferral.py"] if version("django-rq").startswith("3.") else []

WRAPPED = pytest.param("wrapped", marks=pytest.mark.django_db(databases=["default", "ledger"]))


@pytest.fixture(scope="session")
def django_db_setup(django_db_blocker):
    """Both aliases are connections to one database, which is already there."""
    with django_db_blocker.unblock():
        call_command("migrate", run_syncdb=True, verbosity=0)


@pytest.fixture(params=[WRAPPED, "committed"])
def database(request, django_db_setup, django_db_blocker):
    # Tests leave their committed rows behind: `transactional_db` would triple the time.
    if request.param == "wrapped":
        request.getfixturevalue("db")
    with django_db_blocker.unblock():
        yield request.param


@pytest.fixture
def redis():
    with Redis.from_url(settings.REDIS_URL) as client:
        client.flushdb()
        yield client


@pytest.fixture
def queued(redis):
    """Gives the short names of the tasks in Celery's queue, oldest first."""

    def names():
        messages = map(json.loads, reversed(redis.lrange("celery", 0, -1)))
        return [message["headers"]["task"].rpartition(".")[2] for message in messages]

    return names


@pytest.fixture
def eager():
    app.conf.update(task_always_eager=True, task_eager_propagates=True)
    yield
    app.conf.update(task_always_eager=False)


@pytest.fixture
def atomic_requests(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)


@pytest.fixture
def run_callbacks(django_capture_on_commit_callbacks):
    return lambda using="default": django_capture_on_commit_callbacks(using=using, execute=True)


@pytest.fixture
def order(database):
    return Order.objects.create()


@pytest.fixture
def customer(database):
    return Customer.objects.bulk_create([Customer(name="Ada")])[0]
