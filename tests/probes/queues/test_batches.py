"""Canvases, groups and pipelines are one publication, and some calls are none."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import dramatiq
import pytest
from celery import chord, group
from pgqueuer.db import SyncPsycopgDriver
from pgqueuer.queries import SyncQueries
from rq import Queue

from racekit.probes.databases.psycopg import link_of
from racekit.probes.publications import Publication, publishing
from tests.probes.queues import shop
from tests.probes.queues.shop import app, invoice, receipt

CANVASES = {
    "group": lambda: group(receipt.s(1), receipt.s(2), invoice.s(3)).delay(),
    "generator": lambda: group(task.s(1) for task in (receipt, receipt, invoice))(),
    "chain": lambda: (receipt.s(1) | receipt.s() | invoice.s()).apply_async(),
    "chord": lambda: chord([receipt.s(1), receipt.s(2)])(invoice.s()),
}


@pytest.fixture(params=[False, True], ids=["broker", "eager"])
def either_mode(request):
    app.conf.task_always_eager = request.param
    yield
    app.conf.task_always_eager = False


@pytest.mark.parametrize("shape", CANVASES)
def test_a_canvas_is_one_publication(heard, either_mode, shape):
    CANVASES[shape]()
    [canvas] = heard.published
    assert canvas.job == f"{receipt.name}, {invoice.name}"
    assert [part.job for part in canvas.parts] == [receipt.name, receipt.name, invoice.name]
    assert canvas.parts[0].job_id


def test_chunks_are_named_after_their_task(heard, either_mode):
    receipt.chunks([(1,), (2,), (3,)], 2).apply_async()
    assert [each.job for each in heard.published] == [receipt.name]


def test_running_a_task_by_hand_is_neither_an_enqueue_nor_a_job(heard, either_mode):
    assert receipt(1) == receipt.apply([1]).get() == receipt.s(1)() == 1
    group(receipt.s(1)).apply()
    group([], app=app).delay()
    assert heard.published == heard.runs == []


def test_send_task_needs_only_a_name(heard):
    result = app.send_task("elsewhere.ship", [7], countdown=5)
    [sent] = heard.published
    assert (sent.job, sent.args, sent.delayed) == ("elsewhere.ship", (7,), True)
    assert sent.job_id == result.id


def test_odd_arguments_get_the_librarys_own_answer(heard):
    receipt.delay(task=1, args=2)
    assert heard.published[0].kwargs == {"task": 1, "args": 2}
    with pytest.raises(TypeError, match="send_task"):
        app.send_task()
    assert heard.blind_spots == []


@pytest.mark.parametrize("first", ["celery.canvas", "celery.result", "celery.app.task"])
def test_celery_may_be_entered_by_any_module(first):
    script = Path(__file__).parent / "projects" / "enter_celery.py"
    printed = subprocess.check_output([sys.executable, script, first], text=True)
    assert printed == "[True, True, True, True]\n"


def test_an_rq_pipeline_publishes_when_it_is_executed(heard, queue):
    with queue.connection.pipeline() as pipeline:
        first = queue.enqueue(len, "a", pipeline=pipeline)
        [second] = queue.enqueue_many([Queue.prepare_data(abs, [1])], pipeline=pipeline)
        assert heard.published == []
        pipeline.execute()
        queue.enqueue(len, "dropped", pipeline=pipeline)
        pipeline.reset()
        pipeline.execute()
    [batch] = heard.published
    assert [part.job_id for part in batch.parts] == [first.id, second.id] == queue.job_ids


@pytest.mark.parametrize("container", [list, iter])
def test_rq_enqueue_many(heard, queue, container):
    queue.enqueue_many(container([Queue.prepare_data(abs, [1]), Queue.prepare_data(abs, [2])]))
    [batch] = heard.published
    assert (batch.job, [part.job_id for part in batch.parts]) == ("builtins.abs", queue.job_ids)


def test_rq_enqueue_many_names_every_job_below_a_projects_function(heard, queue):
    first = queue.enqueue(abs, 0)
    wanted = [Queue.prepare_data(abs, [1]), Queue.prepare_data(abs, [2], depends_on=first)]
    with publishing(Publication("project", "send_both")) as own:
        jobs = queue.enqueue_many(wanted)
    assert [part.job_id for part in own.parts[0].parts] == [job.id for job in jobs]


@pytest.mark.parametrize("kind", [dramatiq.group, dramatiq.pipeline])
def test_dramatiq_compositions(heard, kind):
    messages = [shop.notify.message(1), shop.notify.message(2)]
    kind(messages, broker=shop.broker).run()
    [batch] = heard.published
    assert [part.job_id for part in batch.parts] == [each.message_id for each in messages]
    assert [part.withheld for part in batch.parts] == [False, kind is dramatiq.pipeline]


def test_a_group_of_pipelines_shows_only_the_first_of_each(heard):
    messages = [shop.notify.message(number) for number in range(4)]
    pipelines = [dramatiq.pipeline(messages[n : n + 2], broker=shop.broker) for n in (0, 2)]
    dramatiq.group(pipelines, broker=shop.broker).run()
    [batch] = heard.published
    assert [part.job_id for part in batch.parts] == [each.message_id for each in messages]
    assert [part.args for part in batch.parts if not part.withheld] == [(0,), (2,)]


def test_a_huey_pipeline_shows_only_its_first_job(heard):
    shop.huey.enqueue(shop.index.s(1).then(shop.index, 2))
    [batch] = heard.published
    assert [(part.args, part.withheld) for part in batch.parts] == [((1,), False), ((2,), True)]


def test_a_dramatiq_broker_that_runs_actors_at_once(heard):
    class Eager(type(shop.broker)):
        def enqueue(self, message, *, delay=None):
            self.get_actor(message.actor_name)(*message.args)
            return message

    message = dramatiq.actor(lambda: None, actor_name="ping", broker=Eager(middleware=[])).send()
    assert heard.jobs == [("ping",)]
    assert [job.job_id for job, _, _ in heard.runs] == [message.message_id]


@pytest.mark.parametrize("container", [list, iter])
def test_huey_map(heard, container):
    shop.index.map(container([1, 2]))
    [batch] = heard.published
    assert [part.args for part in batch.parts] == [(1,), (2,)]


def test_jobs_below_a_projects_own_function_are_its_parts(heard, either_mode):
    with publishing(Publication("project", "send_both")):
        results = [receipt.delay(1), invoice.delay(2)]
    [own] = heard.published
    assert [part.job_id for part in own.parts] == [result.id for result in results]


def test_a_mocked_batch_of_rows_knows_its_connection(heard, scratch):
    with scratch.connect(autocommit=True) as used, scratch.connect() as other:
        queries = SyncQueries(SyncPsycopgDriver(used))
        with patch.object(queries, "enqueue"):
            queries.enqueue(["ship", "bill"], [b"1", b"2"], [0, 0])
        [batch] = heard.published
        assert [batch.would_use(link_of(each)) for each in (used, other)] == [True, False]
    assert [part.stored_by for part in batch.parts] == ["statement", "statement"]
