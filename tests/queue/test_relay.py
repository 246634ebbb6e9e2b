"""A job leaves the table only when the broker has it."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import celery
import dramatiq
import kombu
import pytest
import redis
import rq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker

import racekit
from racekit import queue
from racekit.libraries import base

PROJECT = Path(__file__).parent / "projects" / "relay"
# The tests of one worker share a RabbitMQ node, which takes seconds to start.
pytestmark = [
    pytest.mark.xdist_group("relay"),
    pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated"),
]


def send_receipt(order_id): ...


@pytest.fixture
def name():
    """A name for a queue that no other test uses."""
    return f"q{uuid.uuid4().hex}"


@pytest.fixture
def nowhere():
    """The address of a port that is reserved here, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*reserved.getsockname())


@pytest.fixture
def relay(scratch, table):
    """Makes every job due, relays them once, and returns the errors of those that stay."""

    def run(handler, **options):
        table.execute("UPDATE racekit_jobs SET run_at = now()")
        worker = queue.Worker(scratch.conninfo, handler, backoff=lambda attempt: 3600, **options)
        worker.run(until_empty=True)
        return table.column("SELECT error FROM racekit_jobs ORDER BY id")

    return run


@pytest.fixture
def command(scratch, redis_url, name):
    def run(*arguments, broker=redis_url):
        variables = {"RACEKIT_DSN": scratch.conninfo, "BROKER": broker, "QUEUE": name}
        return subprocess.run(
            [sys.executable, "-P", "-m", "racekit", "queue", "relay", "--until-empty", *arguments],
            cwd=PROJECT,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    return run


def celery_app(url, name, *tasks, base=celery.Task, **settings):
    app = celery.Celery(broker=url, set_as_current=False, task_cls=base)
    app.conf.update(task_default_queue=name, **settings)
    for task in tasks or ["shop.send_receipt"]:
        app.task(send_receipt, name=task, shared=False, lazy=False)
    return app


def dramatiq_broker(url, name):
    broker = (RabbitmqBroker if url.startswith("amqp") else RedisBroker)(url=url)
    dramatiq.actor(send_receipt, broker=broker, actor_name="shop.send_receipt", queue_name=name)
    return broker


def rq_queue(url, name):
    return rq.Queue(name, connection=redis.Redis.from_url(url))


on_rabbitmq = pytest.mark.parametrize("client", [celery_app, dramatiq_broker])


def take(url, name):
    """Empties a queue, and returns each message as its task's name, its id and its arguments."""
    taken = []
    with kombu.Connection(url) as connection:
        while message := connection.default_channel.basic_get(name, no_ack=True):
            body = json.loads(message.body)
            if isinstance(body, dict):
                taken.append(
                    (body["actor_name"], body["message_id"], body["args"] or body["kwargs"])
                )
            else:
                taken.append((message.headers["task"], message.headers["id"], body[0] or body[1]))
    return taken


def orders(url, name):
    return {arguments[0] for _, _, arguments in take(url, name)}


def message_id(table, job_id):
    (installation,) = table.column("SELECT installation FROM racekit_schema")
    return str(uuid.uuid5(installation, str(job_id)))


def test_a_blocked_and_then_killed_rabbitmq_loses_nothing(
    table, relay, rabbitmq, name, monkeypatch
):
    monkeypatch.setattr(base, "PATIENCE_SECONDS", 2)
    app = celery_app(rabbitmq.url, f"c{name}")
    broker = dramatiq_broker(rabbitmq.url, f"d{name}")
    # Each client now has a connection that was made before confirms were on.
    app.send_task("shop.send_receipt", [0])
    broker.get_actor("shop.send_receipt").send(0)
    handlers = {"celery": queue.relay_to(app), "dramatiq": queue.relay_to(broker)}

    def relay_order(library, order_id):
        queue.enqueue(table, "send_receipt", order_id, queue=library)
        relay(handlers[library], queue=library)

    for library in handlers:
        relay_order(library, 1)
    rabbitmq.set_memory_alarm(raised=True)
    try:
        for library in handlers:
            with pytest.raises(racekit.RacekitError, match="blocked"):
                relay_order(library, 2)
    finally:
        rabbitmq.kill()
        rabbitmq.start()
    assert table.column("SELECT payload FROM racekit_jobs") == [2, 2]
    for library, handler in handlers.items():
        relay(handler, queue=library)
        assert orders(rabbitmq.url, library[0] + name) >= {1, 2}
    assert table.column("SELECT count(*) FROM racekit_jobs") == [0]


def test_a_connection_that_was_closed_while_idle_costs_no_attempt(table, relay, rabbitmq, name):
    handlers = [
        queue.relay_to(client(rabbitmq.url, f"{client.__name__}{name}"))
        for client in (celery_app, dramatiq_broker)
    ]
    for order_id in 1, 2:
        for handler in handlers:
            queue.enqueue(table, "send_receipt", order_id)
            assert relay(handler) == []
        rabbitmq.control("close_all_connections", "idle")
    assert orders(rabbitmq.url, f"celery_app{name}") == {1, 2}
    assert orders(rabbitmq.url, f"dramatiq_broker{name}") == {1, 2}


@on_rabbitmq
def test_a_full_queue_leaves_the_job_in_the_table(table, relay, rabbitmq, name, client):
    limit = json.dumps({"max-length": 1, "overflow": "reject-publish"})
    rabbitmq.control("set_policy", name, f"^{name}$", limit, "--apply-to", "queues")
    handler = queue.relay_to(client(rabbitmq.url, name))
    queue.enqueue_many(table, "send_receipt", range(4))
    errors = relay(handler, batch_size=4)
    assert errors and all("its queue rejected it" in error for error in errors)
    kept = set(table.column("SELECT payload FROM racekit_jobs"))
    assert orders(rabbitmq.url, name) == set(range(4)) - kept


@on_rabbitmq
def test_a_queue_that_was_deleted_is_declared_again(table, relay, rabbitmq, name, client):
    handler = queue.relay_to(client(rabbitmq.url, name))
    queue.enqueue(table, "send_receipt", 1)
    relay(handler)
    with kombu.Connection(rabbitmq.url) as connection:
        connection.default_channel.queue_delete(name)
    queue.enqueue(table, "send_receipt", 2)
    relay(handler)
    assert relay(handler) == []
    assert orders(rabbitmq.url, name) == {2}


@pytest.mark.parametrize("broker", ["rabbitmq", "redis"])
def test_a_route_to_no_queue_keeps_that_job_and_no_other(
    table, relay, rabbitmq, redis_url, name, broker
):
    url = rabbitmq.url if broker == "rabbitmq" else redis_url
    app = celery_app(
        url,
        name,
        *("shop.routed", "shop.astray"),
        task_queues=[kombu.Queue(name, kombu.Exchange(name, "topic"), "orders.#")],
        task_routes={"shop.astray": {"routing_key": "order.typo"}},
        task_default_routing_key="orders.new",
        # Nobody listens to these events, which must not count against the job.
        task_send_sent_event=True,
    )
    for order_id, task in enumerate(["routed", "astray", "routed", "astray", "routed"]):
        queue.enqueue(table, task, order_id)
    errors = relay(queue.relay_to(app), batch_size=5)
    assert ["no queue is bound" in error for error in errors] == [True, True]
    assert orders(url, name) == {0, 2, 4}


def test_celerys_failover_urls_apply(table, relay, rabbitmq, nowhere, name):
    queue.enqueue(table, "send_receipt", 1)
    assert relay(queue.relay_to(celery_app(f"amqp://{nowhere};{rabbitmq.url}", name))) == []
    assert orders(rabbitmq.url, name) == {1}


@pytest.mark.parametrize(
    ("client", "scheme"),
    [
        *[(client, "amqp") for client in (celery_app, dramatiq_broker)],
        *[(client, "redis") for client in (celery_app, dramatiq_broker, rq_queue)],
    ],
)
def test_an_outage_costs_one_job_an_attempt(table, relay, nowhere, name, client, scheme):
    queue.enqueue_many(table, "json.dumps", range(3))
    handler = queue.relay_to(client(f"{scheme}://{nowhere}", name), external="*")
    with pytest.raises(racekit.RacekitError, match="out of reach"):
        relay(handler, batch_size=3)
    assert table.column("SELECT failures + crashes FROM racekit_jobs ORDER BY id") == [1, 0, 0]


class AfterCommitTask(celery.Task):
    def apply_async(self, *args, **kwargs):
        racekit.after_commit(super().apply_async, *args, **kwargs)


class SilentTask(celery.Task):
    def apply_async(self, *args, **kwargs):
        """Skips the publish, as a task does that finds a lock of its own still taken."""


def test_a_task_that_waits_for_commits_does_not_wait_for_the_relays(table, relay, redis_url, name):
    racekit.install()
    app = racekit.defer_enqueues(celery_app(redis_url, name, base=AfterCommitTask))
    queue.enqueue(table, "send_receipt", 1)
    assert relay(queue.relay_to(app)) == []
    assert orders(redis_url, name) == {1}


def test_a_task_that_publishes_nothing_keeps_its_job(table, relay, redis_url, name):
    queue.enqueue(table, "send_receipt", 1)
    (error,) = relay(queue.relay_to(celery_app(redis_url, name, base=SilentTask)))
    assert "returned without a publish" in error


@pytest.mark.parametrize("shape", ["plain", "async"])
def test_a_function_cannot_put_its_publish_off_until_the_job_is_gone(table, relay, shape):
    def refuse():
        raise ConnectionError("no broker")

    async def publish(job):
        await asyncio.sleep(0)
        racekit.after_commit(refuse)

    racekit.install()
    queue.enqueue(table, "t")
    function = publish if shape == "async" else lambda job: racekit.after_commit(refuse)
    (error,) = relay(queue.relay_to(function))
    assert "no broker" in error


def test_a_functions_own_transaction_still_holds_its_callbacks(table, relay, scratch):
    order = []

    def publish(job):
        with scratch.connect() as own:
            own.execute("INSERT INTO effects VALUES (1)")
            racekit.after_commit(order.append, "callback")
            order.append("before the commit")

    racekit.install()
    queue.enqueue(table, "t")
    assert relay(queue.relay_to(publish)) == []
    assert order == ["before the commit", "callback"]


def test_a_client_that_would_run_the_jobs_itself_is_refused(redis_url, name):
    with pytest.raises(ValueError, match="task_always_eager"):
        queue.relay_to(celery_app(redis_url, name, task_always_eager=True))
    with pytest.raises(ValueError, match="is_async=False"):
        queue.relay_to(rq.Queue(connection=redis.Redis.from_url(redis_url), is_async=False))


@pytest.mark.parametrize(
    ("task", "external", "outcome"),
    [
        ("shop.mail.send", [], "shop.mail.send"),
        ("mail.send", [], "shop.mail.send"),
        ("refund", [], "shop.refund"),
        ("shop.refund", ["*"], "shop.refund"),
        ("billing.charge", ["billing.*"], "billing.charge"),
        ("refund", ["refund"], "refund"),
        ("send", [], "could mean shop.mail.send or shop.sms.send,"),
        ("refund", ["*"], "could mean shop.refund or another codebase's task,"),
        ("refnud", ["billing.*"], "The closest is 'shop.refund'"),
        ("fund", [], "knows no task named 'fund'"),
        ("group", [], "knows no task named 'group'"),
    ],
)
def test_names(table, relay, redis_url, name, task, external, outcome):
    app = celery_app(redis_url, name, "shop.mail.send", "shop.sms.send", "shop.refund")
    queue.enqueue(table, task, 1)
    errors = relay(queue.relay_to(app, external=external))
    sent = [task for task, _, _ in take(redis_url, name)]
    if " " in outcome:
        assert (sent, outcome in errors[0]) == ([], True), errors
    else:
        assert (sent, errors) == ([outcome], [])


def test_a_retry_has_the_same_message_id(table, relay):
    ids = []

    def refuse(job):
        ids.append(job.message_id)
        raise ConnectionError

    job_id = queue.enqueue(table, "t")
    for _ in range(2):
        relay(queue.relay_to(refuse))
    assert ids == [message_id(table, job_id)] * 2


def test_the_command_relays_a_short_name_to_celery(table, command, redis_url, name):
    job_id = queue.enqueue(table, "send_receipt", {"job_id": 7})
    assert command("shop.on_celery:app").returncode == 0
    task = "shop.celery_tasks.send_receipt"
    assert take(redis_url, name) == [(task, message_id(table, job_id), {"job_id": 7})]


def test_the_command_relays_to_dramatiq(table, command, redis_url, name):
    job_id = queue.enqueue(table, "send_receipt", {"job_id": 7})
    queue.enqueue(table, "charge", [8])
    assert command("shop.on_dramatiq:broker", "--external", "charge").returncode == 0
    broker = RedisBroker(url=redis_url)
    own, external = (next(filter(None, broker.consume(each))) for each in (name, "default"))
    assert (own.message_id, own.kwargs) == (message_id(table, job_id), {"job_id": 7})
    assert (external.actor_name, external.args) == ("charge", (8,))


@pytest.mark.parametrize("module", ["shop.on_rq", "shop.on_django_rq"])
def test_the_options_of_rqs_decorator_apply(table, command, redis_url, name, module):
    tasks = ["send_receipt", f"{module}.send_receipt"]
    ids = [message_id(table, queue.enqueue(table, task, {"job_id": 7})) for task in tasks]
    for task in f"{module}.undecorated", "billing.charge", "shop.broken.send", "print":
        queue.enqueue(table, task)
    done = command(f"{module}:queue", "--external", "billing.*")
    jobs = rq_queue(redis_url, name).jobs
    assert [job.id for job in jobs] == ids, done.stderr
    for job in jobs:
        assert (job.func_name, job.kwargs) == (tasks[1], {"job_id": 7})
        assert (job.timeout, job.retries_left, job.result_ttl) == (900, 5, 7)
    plain = [job.func_name for job in rq_queue(redis_url, f"{name}-plain").jobs]
    assert plain == [f"{module}.undecorated", "billing.charge"]
    assert table.column("SELECT task FROM racekit_jobs ORDER BY id") == [
        "shop.broken.send",
        "print",
    ]
    assert "RuntimeError: the settings are missing" in done.stderr


def test_an_unknown_name_is_kept_with_a_message(table, command):
    queue.enqueue(table, "send_reciept")
    done = command("shop.on_celery:app")
    assert "The closest is 'shop.celery_tasks.send_receipt'" in done.stderr
    assert "Traceback" not in done.stderr
    assert table.column("SELECT task FROM racekit_jobs") == ["send_reciept"]


@pytest.mark.parametrize("target", ["shop.on_celery:app", "shop.on_dramatiq:stub"])
def test_the_command_refuses_a_broker_that_ends_with_it(table, command, target):
    queue.enqueue(table, "send_receipt", [1])
    done = command(target, broker="memory://" if "celery" in target else "redis://127.0.0.1:0")
    assert (done.returncode, "in this process's memory" in done.stderr) == (2, True), done.stderr
    assert table.column("SELECT failures FROM racekit_jobs") == [0]
