"""The lines that end in `#!` are the enqueue calls. Others may be, but only by a guess."""

from pathlib import Path

import pytest

from racekit.rule.project import Project, Role
from racekit.rule.settings import Settings
from racekit.scan.finding import scan

PROJECTS = {
    "celery": {
        "shop/__init__.py": "from .celery import app as celery_app",
        "shop/celery.py": """
from celery import Celery
def make_app():
    app = Celery()
    return app
app = make_app()
""",
        "shop/tasks.py": """
from celery import shared_task as task
from shop import celery_app
@task
def ship(): ...
@celery_app.task(bind=True)
def bill(self): ...
""",
        "shop/views.py": """
import shop.tasks
from celery import chain, chord
from . import tasks, celery_app
from .tasks import ship as send_parcel
def view(animation):
    tasks.ship.delay(1) #!
    shop.tasks.bill.apply_async() #!
    on_commit(partial(send_parcel.delay, 1)) #!
    on_commit(lambda: send_parcel.si().set(countdown=1).delay()) #!
    (send_parcel.s() | tasks.bill.s()).apply_async() #!
    chord([])(send_parcel.s()) #!
    flow = chain(send_parcel.s())
    flow.delay() #!
    celery_app.send_task("x") #!
    later = send_parcel.delay
    later() #!
    send_parcel(1)
    send_parcel.apply()
    send_parcel.delay.assert_called_once()
    animation.delay(3)
def shadowed(send_parcel):
    send_parcel.delay()
def from_a_table(tasks, name, pool):
    tasks[name].apply_async(kwargs={}) #!
    pool.apply_async(print, args=(), kwds={})
""",
    },
    "rq": {
        "jobs.py": """
import django_rq
from rq import Queue
from rq.decorators import job
@job("low")
def ship(): ...
class Service:
    def __init__(self, spare: "Queue | None"):
        self.queue, self.count = None, 0
        self.queue = Queue()
        spare.enqueue_in(1, ship) #!
    def run(self):
        self.queue.enqueue(ship) #!
        django_rq.get_queue().enqueue_many([]) #!
        django_rq.enqueue(ship) #!
        ship.delay() #!
        ship.enqueue_count()
"""
    },
    "dramatiq": {
        "actors.py": """
import dramatiq
@dramatiq.actor(max_retries=1)
def ship(): ...
dramatiq.group([ship.message()]).run() #!
""",
        "views.py": "from actors import *\nship.send(1) #!\nsock.send(1)",
    },
    "huey": {
        "tasks.py": """
from huey import RedisHuey
from huey.contrib.djhuey import db_task
huey = RedisHuey()
@huey.task()
def ship(): ...
@db_task()
def bill(): ...
""",
        "views.py": """
from tasks import ship, bill
ship(1) #!
bill.schedule(delay=1) #!
partial(bill, 1)() #!
ship.call_local(1)
revoke(ship)
""",
    },
    "async queues": {
        "jobs.py": """
from arq import create_pool
from pgqueuer.queries import Queries
from taskiq_redis import ListQueueBroker
broker = ListQueueBroker().with_middlewares()
@broker.task
async def ship(): ...
async def view(ctx, driver):
    pool = await create_pool()
    await pool.enqueue_job("ship") #!
    await ctx["redis"].enqueue_job("ship") #!
    await ship.kicker().kiq() #!
    await Queries(driver).enqueue("ship", None) #!
"""
    },
    "database queues": {
        "jobs.py": """
from django.tasks import task
from procrastinate.contrib.django import app
@task
def ship(): ...
@app.task(queue="a")
def bill(): ...
ship.using(priority=1).enqueue() #!
bill.configure(lock="a").defer() #!
app.configure_task("bill").defer_async() #!
Order.objects.defer("body")
"""
    },
    "lookalikes": {
        "other.py": """
import socket
from multiprocessing import Pool
from django.dispatch import Signal
from invoke import task
class Queue:
    def enqueue(self, item): ...
@task
def build(): ...
a = b
b = a
socket.socket().send(b"")
Signal().send(None)
Pool().apply_async(print)
Queue().enqueue(1)
a.delay()
printer.enqueue_job()
"""
    },
    "named": {
        "src/own/jobs.py": """
from rq import Queue as Real
def later(name):
    Real().enqueue(name)
class Queue:
    def push(self, name): ...
class Urgent(Queue): ...
default = Urgent()
""",
        "src/own/views.py": """
from own.jobs import later as soon, default
from vendor import publish
soon("ship") #!
on_commit(partial(soon, "ship")) #!
default.push("ship") #!
publish("ship") #!
stack.push(1)
""",
    },
}
NAMED = ("own.jobs.later", "own.jobs:Queue.push", "vendor.publish", "own.jobs.missing")


def write(root: Path, sources: dict[str, str]) -> list[Path]:
    for name, text in sources.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return [root / name for name in sources]


@pytest.mark.parametrize("project", PROJECTS)
def test_finds_exactly_the_enqueues(tmp_path, project):
    files = write(tmp_path, PROJECTS[project])
    marked = [
        (file, number)
        for file in sorted(files)
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if line.endswith("#!")
    ]
    calls = scan(Project(tmp_path), Settings(enqueue=NAMED)).enqueues
    sure = {(tmp_path / call.place.file, call.place.line) for call in calls if not call.guessed}
    assert sorted(sure) == marked


@pytest.mark.parametrize(
    ("text", "importer", "is_application"),
    [
        ("def order_blood_test(): ...", "views.py", True),
        ("def test_results(request): ...", "views.py", True),
        ("def make_patient(): ...", "test_views.py", False),
        ("def test_results(db): ...", "views.py", False),
        ("from django.test import TestCase\ndef helper(): ...", "views.py", False),
    ],
)
def test_a_module_named_tests_may_be_the_applications(tmp_path, text, importer, is_application):
    write(tmp_path, {"lab/tests.py": text, f"lab/{importer}": "from lab import tests"})
    project = Project(tmp_path)
    assert (project.root / "lab/tests.py" in project.application_files()) == is_application
    assert (project.role_of_file("lab/tests.py") is Role.APPLICATION) == is_application
