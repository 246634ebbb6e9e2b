import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from racekit import queue
from racekit.cli import app

APPLICATION = """
import os, sys

def fail(job):
    raise ValueError("[bold]no such order")

def wait_for_a_line(job):
    print("started", flush=True)
    sys.stdin.readline()

handlers = {"fail": fail, "wait": wait_for_a_line}
misnamed, no_argument = {"fail": "app.fail"}, lambda: None
"""
CELERY_TASKS = """
import app

@app.broker.task(name="shop.receipt", queue=app.NAME)
def receipt(order_id): ...
"""
# Each defines `broker`, and prints the first message as its consumer would get it.
BROKERS = {
    "celery": """
from celery import Celery
broker = Celery(broker=URL, include=["tasks"])
def show():
    message = broker.connection().SimpleQueue(NAME).get(timeout=60)
    print(message.headers["id"], message.headers["task"], message.payload[1])
""",
    "rq": """
from redis import Redis
from rq import Queue
broker = Queue(NAME, connection=Redis.from_url(URL))
def show():
    print(broker.jobs[0].id, broker.jobs[0].func_name, broker.jobs[0].kwargs)
""",
    "django-rq": """
from django.conf import settings
settings.configure(RQ_QUEUES={NAME: {"URL": URL}}, RQ={"AUTOCOMMIT": False})
from django_rq.queues import get_queue
broker = get_queue(NAME)
def show():
    print(broker.jobs[0].id, broker.jobs[0].func_name, broker.jobs[0].kwargs)
""",
    "dramatiq": """
import dramatiq
from dramatiq.brokers.redis import RedisBroker
broker = RedisBroker(url=URL)
dramatiq.actor(print, broker=broker, actor_name="shop.receipt", queue_name=NAME)
def show():
    message = next(filter(None, broker.consume(NAME)))
    print(message.message_id, message.actor_name, message.kwargs)
""",
}


@pytest.fixture
def command(scratch, tmp_path):
    (tmp_path / "app.py").write_text(APPLICATION)

    def run(*arguments, start=subprocess.run, **options):
        return start(
            [sys.executable, "-P", "-m", "racekit", "queue", *arguments],
            cwd=tmp_path,
            env=os.environ | {"RACEKIT_DSN": scratch.conninfo, "COLUMNS": "100"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    return run


def test_from_install_to_requeue(command, scratch):
    def output(*arguments):
        environment = {"RACEKIT_DSN": scratch.conninfo, "COLUMNS": "100"}
        done = CliRunner().invoke(app, ["queue", *arguments], env=environment)
        assert done.exit_code == 0, done.exception
        return done.stdout

    refused = command("status")
    assert (refused.returncode, "racekit queue install" in refused.stderr) == (2, True)
    with scratch.connect(autocommit=True) as db:
        db.execute(output("install", "--sql"))
        assert "already at version 2" in output("install")
        queue.enqueue(db, "fail")
    assert command("work", "app:handlers", "--until-empty", "--max-failures", "1").returncode == 0
    assert "ValueError: [bold]no such order" in output("status")
    assert " \n" not in output("status")
    assert output("requeue", "1") == "Requeued: 1.\n"
    status = json.loads(output("status", "--json"))
    assert (status["queues"][0]["due"], status["dead"]) == (1, [])
    assert "no partition" in output("prune", "--keep", "90d")
    assert "cannot load app:nothing" in command("work", "app:nothing").stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["work", "app:misnamed"], "'fail' must be a function"),
        (["relay", "app:no_argument"], "takes one argument"),
    ],
)
def test_a_worker_that_could_finish_no_job_does_not_start(command, table, arguments, complaint):
    refused = command(*arguments, "--until-empty")
    assert (refused.returncode, complaint in refused.stderr) == (2, True), refused.stderr


def test_sigterm_lets_the_job_in_hand_finish(command, table):
    queue.enqueue_many(table, "wait", [1, 2])
    with command("work", "app:handlers", start=subprocess.Popen, stdin=subprocess.PIPE) as worker:
        assert worker.stdout.readline() == "started\n"
        worker.terminate()
        worker.communicate("go on\n")
    assert worker.returncode == 0
    assert table.column("SELECT payload FROM racekit_history") == [1]


@pytest.mark.parametrize("library", BROKERS)
def test_the_relay_publishes_with_the_jobs_message_id(
    command, table, scratch, tmp_path, redis_url, library
):
    ids = []

    def refuse(job):
        ids.append(job.message_id)
        worker.stop()
        raise ConnectionError

    queue.enqueue(table, "shop.receipt", {"order_id": 7})
    worker = queue.Worker(scratch.conninfo, queue.relay_to(refuse), backoff=lambda attempt: 0)
    worker.run()
    settings = f"URL, NAME = {redis_url!r}, {scratch.name!r}\n"
    (tmp_path / "app.py").write_text(settings + BROKERS[library])
    (tmp_path / "tasks.py").write_text(CELERY_TASKS)
    done = command("relay", "app:broker", "--until-empty")
    assert table.column("SELECT failures FROM racekit_history") == [1], done.stderr
    show = [sys.executable, "-c", "import app; app.show()"]
    shown = subprocess.run(show, cwd=tmp_path, capture_output=True, text=True)
    assert shown.stdout == f"{ids[0]} shop.receipt {{'order_id': 7}}\n", shown.stderr
