"""The workers that the examples do not use, and the ways in which waiting for one ends badly."""

import importlib
import sys
from functools import partial
from pathlib import Path

import pytest
import redis
import rq

from racekit import RacekitError
from racekit.probes import registry
from racekit.probes.queues import QUEUES
from racekit.prove.real_worker import real_worker
from tests.redis_server import running_redis

PROJECT = Path(__file__).parent / "projects" / "workers"


@pytest.fixture
def url():
    with running_redis() as url:
        yield url


@pytest.fixture
def jobs(url, monkeypatch):
    monkeypatch.setenv("REDIS_URL", url)
    monkeypatch.chdir(PROJECT)
    monkeypatch.syspath_prepend(PROJECT)
    with registry.probing(QUEUES):
        yield importlib.import_module("worker_jobs")
    del sys.modules["worker_jobs"]


@pytest.mark.parametrize("library", ["RQ", "Huey"])
def test_each_enqueue_waits_for_its_job(jobs, url, library):
    command, enqueue = ["huey.bin.huey_consumer", "worker_jobs.huey"], jobs.huey_job
    if library == "RQ":
        command = ["rq.cli", "worker", "--url", url]
        enqueue = partial(rq.Queue(connection=redis.from_url(url)).enqueue, jobs.job)
    with real_worker(command, {}, timeout=60) as worker:
        first = enqueue(False)
        assert [(job.id, job.error) for job in worker.finished] == [(first.id, None)]
        enqueue(True)
        assert [job.error for job in worker.finished] == [None, "ValueError('as asked')"]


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
