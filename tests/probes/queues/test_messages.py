"""Brokers' own clients: each message is one publication, made at the application's line."""

import asyncio
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest import mock

import aio_pika
import aiokafka
import boto3
import confluent_kafka.aio
import kafka
import kombu
import pika
import pytest
import redis
import redis.asyncio
import temporalio.client
from asgiref.sync import async_to_sync
from botocore.config import Config
from celery import Celery, chain
from channels.layers import InMemoryChannelLayer
from channels_redis.core import RedisChannelLayer
from channels_redis.pubsub import RedisPubSubChannelLayer
from dramatiq import Message
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from rq import SimpleWorker

from racekit.probes.enqueues.messages import message
from racekit.probes.publications import Publication, Route, publishing
from racekit.queue.outbox import Relay
from tests.probes.queues import shop
from tests.rabbitmq_server import rabbitmq  # noqa: F401

pytestmark = pytest.mark.xdist_group("messages")


def sent(heard):
    assert heard.blind_spots == []
    return [(each.library, each.job) for each in heard.published]


@pytest.fixture
def client(queue):
    return queue.connection


@pytest.fixture
def amqp_url(rabbitmq):  # noqa: F811
    return rabbitmq.url


@pytest.mark.parametrize(
    ("destination", "name"),
    [
        ("orders.v2", "orders.v2"),
        ("OrderCreatedEventsV2", "OrderCreatedEventsV2"),
        ("notifications", "notifications"),
        (b"user:42:inbox", "user:*:inbox"),
        ("room7", "room*"),
        ("run-0f8fad5b-d9cb-469f-a165-70867728950e", "run-*"),
        ("run_deadbeef12", "run_*"),
        ("inbox:ann@example.com", "inbox:*"),
        ("reset:kQzXwPLmvRtYbN", "reset:*"),
        ("specific.abc!def", "specific.*"),
        (mock.Mock(), "a message"),
    ],
)
def test_a_name_holds_no_ids(destination, name):
    assert message(Route("any", ()), destination, "secret").job == name


def test_redis_publishes_by_channel_stream_and_list(heard, client):
    client.set("key", 1)
    client.publish("news", "a")
    client.xadd("log", {"order": 1})
    assert client.rpush("work:7", "b") == 1
    client.execute_command("lpush", "raw", "c")
    assert client.lpop("work:7") == b"b"
    assert sent(heard) == [("Redis", name) for name in ("news", "log", "work:*", "raw")]


def test_a_redis_pipeline_publishes_when_it_is_executed(heard, client):
    with client.pipeline() as pipeline:
        pipeline.rpush("dropped", 1).reset()
        pipeline.set("key", 1).execute()
        pipeline.publish("news", 1).rpush("work", 2)
        assert sent(heard) == []
        assert pipeline.execute() == [0, 1]
        pipeline.watch("key")
        pipeline.rpush("at-once", 1)
    assert sent(heard) == [("Redis", "news, work"), ("Redis", "at-once")]


def test_redis_under_asyncio(heard, redis_url):
    async def announce():
        async with redis.asyncio.from_url(redis_url) as client:
            await client.get("key")
            await client.publish("news", 1)
            pipeline = client.pipeline().xadd("log", {"order": 1})
            assert len(heard.published) == 1
            await pipeline.execute()

    asyncio.run(announce())
    assert sent(heard) == [("Redis", "news"), ("Redis", "log")]
    assert all("announce" in callers for callers in heard.callers)


def test_celery_counts_once_and_its_housekeeping_not_at_all(heard, client, redis_url):
    with Celery(broker=redis_url, backend=redis_url, set_as_current=False) as app:
        app.send_task("receipt", ignore_result=True)
        app.backend.store_result("id", 1, "SUCCESS")
        app.control.revoke("id")
        with app.events.default_dispatcher() as events:
            events.send("worker-heartbeat")
    assert client.llen("celery") == 1
    assert sent(heard) == [("Celery", "receipt")]


def test_rq_counts_once_and_its_worker_not_at_all(heard, queue):
    job = queue.enqueue(len, "a")
    SimpleWorker([queue], connection=queue.connection).work(burst=True)
    assert job.return_value() == 1
    assert sent(heard) == [("RQ", "builtins.len")]


def test_a_job_that_publishes_is_no_housekeeping(heard, client):
    @shop.app.task(shared=False)
    def announce():
        client.publish("news", 1)

    announce.apply()
    assert ("Redis", "news") in sent(heard)


def test_log_records_and_the_relay_are_no_jobs(heard, client):
    class Shipper(logging.Handler):
        def emit(self, record):
            client.rpush("lines", record.msg)

    Shipper().handle(logging.makeLogRecord({"msg": "hello"}))
    Relay(lambda job: client.rpush("lines", job))("job")
    assert (client.llen("lines"), sent(heard)) == (2, [])


@pytest.mark.parametrize(
    ("package", "command", "count"),
    [
        ("redis_lock", "lpush", 0),
        ("cacheops", "publish", 0),
        ("celery_progress", "publish", 0),
        ("unheard_of", "lpush", 0),
        ("unheard_of", "publish", 1),
        ("blockparty", "publish", 1),
        ("django.db.backends.base.base", "lpush", 1),
    ],
)
def test_what_an_installed_package_sends(heard, client, package, command, count):
    code = compile(f"client.{command}('key', 1)", f"/env/site-packages/{package}.py", "exec")
    exec(code, {"__name__": package, "client": client})
    assert len(heard.published) == count


def test_a_message_shows_that_an_enqueue_function_is_no_table(heard, client):
    with publishing(Publication("shop.emit", "emit", stored_by="write")) as job:
        client.rpush("work", 1)
    assert (sent(heard), job.stored_by, job.parts) == ([("shop.emit", "emit")], None, [])


@pytest.mark.parametrize("kind", [InMemoryChannelLayer, RedisChannelLayer, RedisPubSubChannelLayer])
def test_channels_counts_once_at_the_line_that_left_sync_code(heard, redis_url, kind):
    layer = kind() if kind is InMemoryChannelLayer else kind(hosts=[redis_url])

    def notify():
        async_to_sync(layer.group_send)("user_7", {"type": "ping"})

    async def reply():
        await layer.group_add("room", channel := await layer.new_channel())
        await layer.group_send("room", {"type": "ping"})
        assert await layer.receive(channel) == {"type": "ping"}
        await layer.flush()

    notify()
    asyncio.run(reply())
    assert sent(heard) == [("Channels", "user_*"), ("Channels", "room")]
    assert "notify" in heard.callers[0]


def test_kombu_counts_once_over_redis(heard, client, redis_url):
    with kombu.Connection(redis_url) as connection, connection.SimpleQueue("work") as work:
        work.put({"order": 1})
        assert work.get(timeout=30).payload == {"order": 1}
    assert sent(heard) == [("kombu", "work/work")]


def test_pika_and_its_transactions(heard, amqp_url):
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        channel = connection.channel()
        channel.basic_publish("amq.topic", "order.7", b"1")
        channel.tx_select()
        channel.basic_publish("", "dropped", b"2")
        channel.tx_rollback()
        channel.basic_publish(exchange="", routing_key="held", body=b"3")
        assert len(heard.published) == 1
        channel.tx_commit()
    assert sent(heard) == [("pika", "amq.topic/order.*"), ("pika", "held")]


def test_pikas_thread_safe_channel_publishes_on_the_callers_thread(heard, amqp_url):
    adapter = pytest.importorskip("pika.adapters.thread_safe_connection")

    def announce():
        with adapter.Connection(pika.URLParameters(amqp_url)) as connection:
            connection.channel().basic_publish("", "work", b"1")

    announce()
    assert sent(heard) == [("pika", "work")]
    assert "announce" in heard.callers[0]


def test_dramatiq_counts_once_over_pika(heard, amqp_url):
    broker = RabbitmqBroker(url=amqp_url, middleware=[])
    broker.enqueue(Message("default", "receipt", (), {}, {}))
    broker.close()
    assert sent(heard) == [("Dramatiq", "receipt")]


def test_aio_pika_and_its_transactions(heard, amqp_url):
    async def announce():
        async with await aio_pika.connect_robust(amqp_url) as connection:
            channel = await connection.channel(publisher_confirms=False)
            await channel.default_exchange.publish(aio_pika.Message(b"1"), "work")
            async with channel.transaction():
                await channel.default_exchange.publish(aio_pika.Message(b"2"), routing_key="held")
                assert len(heard.published) == 1

    asyncio.run(announce())
    assert sent(heard) == [("aio-pika", "work"), ("aio-pika", "held")]


@pytest.fixture
def early_producer():
    """It has no servers, so its messages stay in its buffer."""
    producer = confluent_kafka.Producer({"log_level": 0})
    yield producer
    producer.purge()
    assert type(vars(confluent_kafka.Producer)["produce"]).__name__ == "method_descriptor"


def test_confluent_kafka_even_for_a_producer_older_than_the_probe(early_producer, heard):
    early_producer.produce("orders", b"1")
    early_producer.produce(topic="refunds", value=b"2")
    assert len(early_producer) >= 2
    assert sent(heard) == [("confluent-kafka", "orders"), ("confluent-kafka", "refunds")]


@pytest.fixture
def kafka_cluster():
    """librdkafka's own stand-in for a broker, on loopback."""
    host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = host.list_topics(timeout=30).brokers.values()
    yield f"{broker.host}:{broker.port}"
    del host


def test_a_kafka_transaction_publishes_at_its_commit(heard, kafka_cluster):
    settings = {"bootstrap.servers": kafka_cluster, "transactional.id": "shop", "log_level": 0}
    producer = confluent_kafka.Producer(settings)
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce("dropped", b"1")
    producer.abort_transaction(30)
    producer.begin_transaction()
    producer.produce("orders", b"2")
    assert sent(heard) == []
    producer.commit_transaction(30)
    assert sent(heard) == [("confluent-kafka", "orders")]


def test_the_other_kafka_clients(heard, kafka_cluster):
    async def announce():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=kafka_cluster) as producer:
            await producer.send_and_wait("refunds", b"2")
        async with confluent_kafka.aio.AIOProducer({"bootstrap.servers": kafka_cluster}) as other:
            await other.produce("returns", b"3")
            await other.flush()

    producer = kafka.KafkaProducer(bootstrap_servers=kafka_cluster, api_version=(2, 1))
    producer.send("orders", b"1").get(30)
    producer.close()
    asyncio.run(announce())
    assert sent(heard) == [
        ("kafka-python", "orders"),
        ("aiokafka", "refunds"),
        ("confluent-kafka", "returns"),
    ]


class Aws(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        is_json = "json" in self.headers["Content-Type"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({}).encode() if is_json else b"<R><PublishResult/></R>")

    def log_message(self, *_):
        pass


def test_sqs_and_sns(heard, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with HTTPServer(("127.0.0.1", 0), Aws) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        session = boto3.Session("dummy", "dummy", region_name="eu-west-1")
        options = {"endpoint_url": url, "config": Config(proxies={}, defaults_mode="legacy")}
        sqs = session.resource("sqs", **options)
        sqs.meta.client.list_queues()
        sqs.Queue(f"{url}/123456789012/work").send_message(MessageBody="1", DelaySeconds=5)
        entries = [{"Id": "a", "MessageBody": "2"}]
        sqs.meta.client.send_message_batch(QueueUrl=f"{url}/123456789012/bulk", Entries=entries)
        sns = session.client("sns", **options)
        sns.publish(TopicArn="arn:aws:sns:eu-west-1:123456789012:orders", Message="3")
        sns.publish(PhoneNumber="+15555550100", Message="4")
        server.shutdown()
    assert sent(heard) == [("SQS", "work"), ("SQS", "bulk"), ("SNS", "orders"), ("SNS", "SMS")]
    assert [each.delayed for each in heard.published] == [True, False, False, False]


class Temporal(temporalio.client.Interceptor, temporalio.client.OutboundInterceptor):
    """Answers in the server's place."""

    def __init__(self):
        pass

    def intercept_client(self, following):
        return self

    async def start_workflow(self, request):
        return SimpleNamespace(result=mock.AsyncMock(return_value="done"))

    async def signal_workflow(self, request):
        pass


def test_temporal(heard):
    async def start():
        client = await temporalio.client.Client.connect(
            "127.0.0.1:1", lazy=True, interceptors=[Temporal()]
        )
        await client.start_workflow("Ship", 7, id="ship-7", task_queue="work")
        assert await client.execute_workflow("Bill", args=[7, 8], id="b", task_queue="q") == "done"
        await client.get_workflow_handle("ship-7").signal("cancel", 7)

    asyncio.run(start())
    assert heard.jobs == [("Ship", 7), ("Bill", 7, 8), ("cancel", 7)]


def bare(name):
    return mock.MagicMock(name=name)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: bare("get_redis")().publish("news", 1), "news"),
        (lambda: bare("store").xadd("log", {}), "log"),
        (lambda: bare("store").pipeline().rpush("work", 1).execute(), "work"),
        (lambda: bare("channel").basic_publish("", "work", b""), "work"),
        (lambda: bare("exchange").publish(aio_pika.Message(b""), "work"), "work"),
        (lambda: bare("p").publish({}, exchange="shop", routing_key="paid"), "shop/paid"),
        (lambda: bare("get_producer")().produce("orders", b""), "orders"),
        (lambda: bare("producer").send("orders", b""), "orders"),
        (lambda: bare("aws").send_message(QueueUrl="a/work", MessageBody=""), "work"),
        (lambda: bare("aws").publish(TopicArn="a:orders", Message=""), "orders"),
        (lambda: async_to_sync(mock.AsyncMock().group_send)("room", {}), "room"),
        (lambda: asyncio.run(mock.AsyncMock().start_workflow("Ship", task_queue="q")), "Ship"),
        (lambda: mock.create_autospec(kafka.KafkaProducer)().send("orders"), "orders"),
        (lambda: mock.Mock(spec=redis.Redis).publish(channel="news", message=1), "news"),
        (lambda: bare("article").publish("today", 1), None),
        (lambda: bare("socket").send("text"), None),
        (lambda: bare("factory").produce("chair"), None),
        (lambda: bare("bot").send_message(chat=1, text=""), None),
        (lambda: bare("engine").start_workflow("approval"), None),
        (lambda: bare("redis").pipeline().rpush("work", 1), None),
    ],
)
def test_a_mock_is_known_by_a_call_that_only_its_library_takes(heard, call, expected):
    call()
    assert [job for _, job in sent(heard)] == ([expected] if expected else [])
    assert all(each.mocked for each in heard.published)


def test_a_mock_of_the_projects_own_class_is_not_taken_for_a_client(heard):
    holder = SimpleNamespace(redis_bus=shop.Parcel())
    with mock.patch.object(holder, "redis_bus"):
        holder.redis_bus.publish("news", 1)
    assert sent(heard) == []


def test_mocked_classes_and_functions_give_their_clients(heard):
    with mock.patch("redis.Redis"), redis.Redis.from_url("unused").pipeline() as pipeline:
        pipeline.publish("news", 1)
        pipeline.execute()
    with mock.patch("confluent_kafka.Producer"):
        confluent_kafka.Producer({}).produce("orders")
    with mock.patch("kombu.Connection"), kombu.Connection() as connection:
        connection.SimpleQueue("work").put(1)
    with mock.patch("pika.BlockingConnection"):
        pika.BlockingConnection().channel().basic_publish("", "mail", b"")
    with (
        mock.patch("channels.layers.get_channel_layer") as get_layer,
        mock.patch("asgiref.sync.async_to_sync") as bridge,
    ):
        bridge(get_layer().send)("worker", {})
    assert [job for _, job in sent(heard)] == ["news", "orders", "work", "mail", "worker"]


@pytest.mark.parametrize("hidden", [shop.receipt, shop.invoice])
def test_a_chain_with_a_mocked_signature(heard, hidden):
    with mock.patch.object(hidden, "si"):
        chain(shop.receipt.si(1), shop.invoice.si(2)).apply_async()
    [whole] = heard.published
    assert [part.args for part in whole.parts] == [(1,), (2,)]
