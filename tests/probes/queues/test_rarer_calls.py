"""The less usual ways to publish a job, or to ask for another attempt."""

import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import rq
import taskiq
from huey import MemoryHuey

from tests.probes.queues import shop
from tests.probes.queues.rigs.rq_worker import Worker

SOON = datetime.now(UTC) + timedelta(days=1)


def work_on(queue):
    Worker([queue], connection=queue.connection).work(burst=True)


@pytest.mark.parametrize("way", ["job", "id", "pipeline"])
def test_a_failed_rq_job_is_published_anew(heard, queue, way):
    job = queue.enqueue(abs, "no number")
    work_on(queue)
    job.refresh()
    if way == "job":
        job.requeue()
    elif way == "id":
        queue.failed_job_registry.requeue(job.id)
    else:
        with queue.connection.pipeline() as pipeline:
            queue.enqueue_job(job, pipeline=pipeline)
            pipeline.execute()
    assert [each.job_id for each in heard.published] == [job.id, *queue.job_ids] == [job.id] * 2


def ask_again():
    return rq.Retry(1, interval=600)


def test_rq_retries_are_no_publications(heard, queue):
    queue.enqueue(abs, "no number", retry=rq.Retry(1, interval=600))
    queue.enqueue(ask_again)
    work_on(queue)
    assert (len(heard.published), queue.scheduled_job_registry.count) == (2, 2)
    assert [job.wants_retry for job, _, _ in heard.runs] == [False, True]


def test_rq_still_refuses_a_unique_job_without_an_id(heard, queue):
    with pytest.raises(ValueError, match="explicit job_id"):
        queue.schedule_job(queue.create_job(abs, [1]), SOON, unique=True)


def test_huey_add_schedule(heard):
    huey = MemoryHuey()
    task = huey.task(name="later")(shop.index.func)
    huey.add_schedule(task.s(1, eta=SOON))
    task.schedule((2,), eta=SOON)
    huey.execute(huey.dequeue())
    for due in huey.read_schedule(SOON.replace(tzinfo=None) + timedelta(days=1)):
        huey.enqueue(due)
    assert huey.pending_count() == 2
    assert heard.jobs == [("later", 1), ("later", 2)]


class Source(taskiq.ScheduleSource):
    async def get_schedules(self):
        return []

    async def add_schedule(self, schedule):
        pass


@pytest.fixture
def broker():
    retrying = taskiq.SimpleRetryMiddleware()
    return taskiq.InMemoryBroker(await_inplace=True).with_middlewares(retrying)


def test_taskiq_schedules_and_a_bare_kick(heard, broker):
    @broker.task("ship")
    async def ship(value):
        pass

    async def send():
        await ship.schedule_by_time(Source(), SOON, 1)
        await ship.schedule_by_cron(Source(), "* * * * *", 2)
        await ship.schedule_by_interval(Source(), interval=60, value=3)
        message = taskiq.TaskiqMessage(
            task_id="a", task_name="ship", labels={}, args=[4], kwargs={}
        )
        await broker.kick(broker.formatter.dumps(message))

    asyncio.run(send())
    assert [(*each.args, *each.kwargs.values(), each.delayed) for each in heard.published] == [
        (1, True),
        (2, True),
        (3, True),
        (4, False),
    ]


def test_taskiq_requeues_and_retries_are_further_attempts(heard, broker):
    calls = []

    @broker.task("ship", retry_on_error=True)
    async def ship(context: taskiq.Context = taskiq.TaskiqDepends()):  # noqa: B008
        calls.append(context)
        if len(calls) == 1:
            await context.requeue()
        if len(calls) == 2:
            raise LookupError

    asyncio.run(ship.kiq())
    assert heard.jobs == [("ship",)]
    assert {attempt: (job.wants_retry, type(error)) for job, attempt, error in heard.runs} == {
        1: (True, type(None)),
        2: (False, LookupError),
        3: (False, type(None)),
    }


def test_a_plain_rq_worker_meets_the_recorder_inside_the_job(queue, redis_url, pytestconfig):
    folder = Path(__file__).parent / "projects"
    job = queue.enqueue("late_jobs.receipt", 7)
    worker = f"{Worker.__module__}.Worker"
    command = ["rq.cli", "worker", "--burst", "-u", redis_url, "-w", worker, "--path", folder]
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    lines = [line for line in done.stderr.splitlines() if line.startswith('{"racekit"')]
    events = [json.loads(line) for line in lines[1:]]
    assert [(event["event"], event["job_id"], event["entity"]) for event in events] == [
        (kind, job.id, "order=7") for kind in ("start", "observed", "finish")
    ], done.stderr
    assert job.get_status() == "finished"
