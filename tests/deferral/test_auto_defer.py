"""What `defer_enqueues` must leave alone: retries, inline jobs, and the application's classes."""

import contextvars
import json
import sqlite3
import threading
import uuid
from contextlib import closing
from unittest import mock

import celery
import dramatiq
import huey
import pytest
import redis
import rq
from celery.exceptions import Ignore, Retry
from celery.local import Proxy
from dramatiq.brokers.stub import StubBroker
from kombu.exceptions import EncodeError

import racekit
from racekit.deferral import tracking


def job(order=None):
    pass


@pytest.fixture
def db():
    """In a transaction that has written."""
    racekit.install()
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE t (id int)")
        connection.execute("INSERT INTO t VALUES (1)")
        yield connection


@pytest.fixture
def app():
    with celery.Celery(broker="memory://", backend="cache+memory://", set_as_current=False) as app:
        app.sent = []
        app.amqp.send_task_message = lambda producer, name, *_, **__: app.sent.append(name)
        yield app


def test_celery_retries_and_replacements_outlive_the_rollback_that_they_cause(db, app):
    racekit.defer_enqueues(app)
    task = app.task(name="job", shared=False)(job)
    task.push_request(id="1", called_directly=False, args=(), kwargs={})
    with pytest.raises(Retry):
        task.retry()
    for replacement in task.s(), celery.group(task.s(), task.s(), app=app):
        with pytest.raises(Ignore):
            task.replace(replacement)
    task.delay()
    db.rollback()
    assert app.sent == ["job"] * 4


def test_a_job_is_exempted_by_the_end_of_its_name(db, app):
    racekit.defer_enqueues(app, immediate=["alert"])
    for name in "shop.alert", "shop.no_alert":
        app.task(name=name, shared=False)(job).delay()
    assert app.sent == ["shop.alert"]


def test_the_guard_knows_that_a_mock_hides_the_deferral(app):
    racekit.defer_enqueues(app, immediate=["alert"])

    def pay(name):
        task = app.task(name=name, shared=False)(job)
        with (
            racekit.no_enqueue_in_transaction(),
            mock.patch.object(task, "delay"),
            closing(sqlite3.connect(":memory:")) as db,
            db,
        ):
            db.execute("CREATE TABLE t (id int)")
            db.execute("INSERT INTO t VALUES (1)")
            task.delay()

    pay("shop.receipt")
    with pytest.raises(racekit.UnsafeEnqueueError):
        pay("shop.alert")


def test_celery_refuses_bad_arguments_while_the_write_can_still_be_undone(db, app):
    racekit.defer_enqueues(app)
    with pytest.raises(EncodeError):
        app.task(name="job", shared=False)(job).delay(object())


def test_celery_keeps_the_applications_task_class_and_takes_a_proxy(db, app):
    class Traced(app.Task):
        def apply_async(self, *args, **kwargs):
            app.sent.append("traced")
            return super().apply_async(*args, **kwargs)

    app.Task = Traced
    racekit.defer_enqueues(Proxy(lambda: app))
    app.task(name="job", shared=False)(job).delay()
    assert app.sent == ["traced"]
    db.commit()
    assert app.sent == ["traced", "job"]


def test_dramatiq_retries_a_job_that_left_its_transaction_open(db):
    broker = racekit.defer_enqueues(StubBroker())
    message = dramatiq.actor(print, broker=broker).message()
    broker.emit_after("process_message", dramatiq.MessageProxy(message), exception=KeyError())
    db.rollback()
    assert broker.queues["default.DQ"].qsize() == 1


def test_huey_retries_a_job_that_left_its_transaction_open(db):
    client = racekit.defer_enqueues(huey.MemoryHuey())
    client.execute(client.task(name="job", retries=1)(lambda: 1 / 0).s())
    db.rollback()
    assert client.pending_count() == 1


@pytest.mark.parametrize("deferred", [False, True])
def test_an_inline_job_defers_its_own_enqueues(db, deferred):
    client, calls = racekit.defer_enqueues(huey.MemoryHuey(immediate=True)), []
    inner = client.task(name="inner")(lambda: calls.append("inner"))

    @client.task()
    def outer():
        with db:
            db.execute("INSERT INTO t VALUES (2)")
            inner()
            calls.append("commit")

    steps = [outer, db.commit]
    for step in steps if deferred else reversed(steps):
        step()
    assert calls == ["commit", "inner"]


def test_huey_returns_the_handle_that_it_would_have(db):
    client = racekit.defer_enqueues(huey.MemoryHuey(immediate=True))
    double = client.task(name="double")(lambda n: 2 * n)
    results = client.enqueue(double.s(1).then(double))
    db.commit()
    assert results.get() == [2, 4]


def test_a_function_may_take_only_keywords(db):
    calls = []
    racekit.defer_enqueues(lambda name: calls.append(name))(name="receipt")
    assert calls == []
    db.commit()
    assert calls == ["receipt"]


def test_rq_holds_a_batch_with_its_arguments_as_they_were(db, redis_url):
    with redis.from_url(redis_url) as connection:
        queue = racekit.defer_enqueues(rq.Queue(uuid.uuid4().hex, connection=connection))
        queue.enqueue_many([queue.prepare_data(len, [argument := ["as sent"]])])
        argument.clear()
        assert queue.jobs == []
        db.commit()
        assert [job.args[0] for job in queue.jobs] == [["as sent"]]


@pytest.fixture
def brokers(redis_url):
    """A deferring Celery app, and for its own broker and another, the messages that each has."""
    name, other_url = uuid.uuid4().hex, redis_url.removesuffix("0") + "1"
    with celery.Celery(broker=redis_url, set_as_current=False) as app:
        app.conf.task_default_queue = name
        app.other_url = other_url

        def messages(url):
            with redis.from_url(url) as connection:
                return [json.loads(each) for each in connection.lrange(name, 0, -1)]

        yield racekit.defer_enqueues(app), lambda: messages(redis_url), lambda: messages(other_url)


@pytest.mark.parametrize("given", ["connection", "producer"])
def test_celery_publishes_to_the_broker_that_the_call_named(db, brokers, given):
    app, own, other = brokers
    with app.connection_for_write(app.other_url) as connection:
        lent = connection if given == "connection" else app.amqp.Producer(connection)
        app.send_task("job", **{given: lent})
    assert other() == []
    db.commit()
    assert (len(own()), len(other())) == (0, 1)


def test_celery_builds_the_message_at_the_call(db, brokers):
    app, own, _ = brokers
    assert app.send_task("job", [1], {}, None, None, "chosen", ignore_result=True).ignored
    for error, options in (EncodeError, {"args": [object()]}), (TypeError, {"countdown": "soon"}):
        with pytest.raises(error):
            app.send_task("job", **options)
    db.commit()
    assert [message["headers"]["id"] for message in own()] == ["chosen"]


def test_a_publishers_hooks_see_the_context_of_the_call(db, brokers):
    def stamp(headers, **_):
        headers["tenant"] = tenant.get()

    (app, own, _), tenant = brokers, contextvars.ContextVar("tenant")
    celery.signals.before_task_publish.connect(stamp)
    tenant.set("acme")
    app.send_task("job")
    tenant.set("another")
    db.commit()
    celery.signals.before_task_publish.disconnect(stamp)
    assert own()[0]["headers"]["tenant"] == "acme"


def test_rq_refuses_a_duplicate_at_the_call_unless_the_first_was_dropped(db, redis_url):
    with redis.from_url(redis_url) as connection:
        queue = racekit.defer_enqueues(rq.Queue(name := uuid.uuid4().hex, connection=connection))
        db.execute("SAVEPOINT s")
        db.execute("INSERT INTO t VALUES (2)")
        queue.enqueue(len, job_id=name, unique=True)
        db.execute("ROLLBACK TO s")
        queue.enqueue(len, job_id=name, unique=True)
        with pytest.raises(rq.exceptions.DuplicateJobError):
            queue.enqueue(len, job_id=name, unique=True)
        with pytest.raises(ValueError, match="dependencies"):
            queue.enqueue(len, job_id="other", unique=True, depends_on=name)
        db.commit()
        assert queue.job_ids == [name]


def test_every_client_refuses_a_bad_argument_at_the_call(db, redis_url, app):
    unsendable = threading.Lock()
    queue = racekit.defer_enqueues(rq.Queue(connection=redis.from_url(redis_url)))
    broker, client = map(racekit.defer_enqueues, (StubBroker(), huey.MemoryHuey()))
    app.conf.task_always_eager = True
    for call in (
        lambda: queue.enqueue(len, unsendable),
        lambda: queue.enqueue_many([queue.prepare_data(len, [unsendable])]),
        lambda: dramatiq.actor(print, broker=broker).send(unsendable),
        lambda: client.task()(job)(unsendable),
        lambda: racekit.defer_enqueues(app).task(shared=False)(job).delay(1, 2),
        lambda: racekit.defer_enqueues(job)(1, 2),
        lambda: racekit.after_commit(job, 1, 2),
    ):
        with pytest.raises(TypeError):
            call()
    db.commit()


def test_where_racekit_cannot_see_the_job_goes_out_with_a_line(caplog):
    tracking.uninstall()
    with closing(sqlite3.connect(":memory:")) as older:
        calls = []
        enqueue = racekit.defer_enqueues(lambda name: calls.append(name))
        older.execute("BEGIN")
        enqueue("receipt")
    assert calls == ["receipt"]
    assert "receipt may go out before its commit" in caplog.text
