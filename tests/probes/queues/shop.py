"""Tasks that touch no global state, so that tests can use them in their own process."""

import dramatiq
from celery import Celery, Task, chord, group
from dramatiq.brokers.stub import StubBroker
from huey import MemoryHuey
from redis import Redis
from rq import Queue
from rq.decorators import job

__all__ = ["chord", "group"]

app = Celery(broker="memory://", backend="cache+memory://", set_as_current=False)
broker = StubBroker(middleware=[])
huey = MemoryHuey()
# It stays behind mocks, so nothing connects.
queue = Queue(connection=Redis(unix_socket_path="unused"))
hooks = []


@app.task(shared=False)
def receipt(value=None, **_):
    return value


@app.task(shared=False)
def invoice(value=None):
    return value


class AfterCommit(Task):
    def apply_async(self, *args, **kwargs):
        on_commit(lambda: Task.apply_async(self, *args, **kwargs))


def on_commit(callback):
    hooks.append(callback)


@app.task(base=AfterCommit, shared=False)
def patient(value):
    return value


@dramatiq.actor(broker=broker)
def notify(value):
    return value


class Remind(dramatiq.GenericActor):
    class Meta:
        broker = broker

    def perform(self, value):
        return value


@huey.task()
def index(value):
    return value


@job(queue, connection=queue.connection)
def resize(value):
    return value


class Parcel:
    def delay(self, days):
        return days
