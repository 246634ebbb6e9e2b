"""The workers that the examples do not use, and the ways in which waiting for one ends badly."""

import importlib
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import redis
import rq

from racekit import RacekitError
from racekit.libraries import QUEUES
from racekit.probes import registry
from racekit.prove.real_worker import real_worker
from tests.redis_server import running_redis

PROJECT = Path(__file__).parent / "projects" / "workers"
HUEY = ["huey.bin.huey_consumer", "worker_jobs.huey"]


@pytest.fixture
def url():
    with running_redis() as url:
        yield url


@pytest.fixture
def jobs(url, monkeypatch):
    monkeypatch.setenv("REDIS_URL", url)
    monkeypatch.chdir(PROJECT)
    monkeypatch.syspath_prepend(PROJECT)
    with registry.probing((*QUEUES, *registry.DATABASES)):
        yield importlib.import_module("worker_jobs")
    del sys.modules["worker_jobs"]


@pytest.mark.parametrize("library", ["RQ", "Huey"])
def test_each_enqueue_waits_for_its_job(jobs, url, library):
    command, enqueue = HUEY, jobs.huey_job
    if library == "RQ":
        command = ["rq.cli", "worker", "--url", url]
        enqueue = partial(rq.Queue(connection=redis.from_url(url)).enqueue, jobs.job)
    with real_worker(command, {}, timeout=60) as worker:
        first = enqueue(False)
        assert [(job.id, job.error) for job in worker.finished] == [(first.id, None)]
        enqueue(True)
        assert [job.error for job in worker.finished] == [None, "ValueError('as asked')"]


def test_a_worker_writes_only_to_the_tests_databases(jobs, tmp_path):
    def count(path):
        with closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT count(*) FROM orders").fetchone()[0]

    used, named, developers = paths = [str(tmp_path / name) for name in ("a.db", "b.db", "c.db")]
    for path in paths:
        with closing(sqlite3.connect(path)) as db:
            db.execute("CREATE TABLE orders AS SELECT 1")
    with (
        pytest.raises(RacekitError, match=r"wrote to \S*c.db, which the test does not use"),
        real_worker(HUEY, {"OTHER_DATABASE": f"sqlite:///{named}"}, timeout=60),
    ):
        count(used)
        for path in paths:
            jobs.empty_orders(path)
    assert [count(used), count(named), count(developers)] == [0, 0, 1]


def test_a_worker_ends_with_a_test_that_is_killed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        command = [sys.executable, "lingering.py", str(server.getsockname()[1])]
        with subprocess.Popen(command, cwd=PROJECT, stdin=subprocess.PIPE) as test:
            worker, _ = server.accept()
            test.kill()
    with worker:
        worker.settimeout(60)
        assert worker.recv(1) == b""


def test_a_worker_that_exits_is_reported_with_its_output(jobs):
    with (
        pytest.raises(RacekitError, match=r"(?s)exited with status 1.*No module named absent"),
        real_worker(["absent"], {}, timeout=60),
    ):
        jobs.huey_job(False)


def test_a_job_that_no_worker_takes_times_out(jobs, url):
    with (
        pytest.raises(RacekitError, match="use another broker or queue"),
        real_worker(["rq.cli", "worker", "--url", url], {}, timeout=0),
    ):
        jobs.huey_job(False)


def test_an_eager_job_is_refused(jobs, url):
    jobs.huey.immediate = True
    with (
        pytest.raises(RacekitError, match="never reached the broker"),
        real_worker(["rq.cli", "worker", "--url", url], {}, timeout=60),
    ):
        jobs.huey_job(False)
