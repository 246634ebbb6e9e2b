import aio_pika
import boto3
import kombu
import pika
import redis
from aiokafka import AIOKafkaProducer
from channels.layers import get_channel_layer
from kafka import KafkaProducer
from temporalio.client import Client

from shop.views import charge


def sends(url, channel):
    charge(1)
    redis.Redis.from_url(url).xadd("log", {})
    kombu.Connection(url).Producer().publish({})
    KafkaProducer().send("orders")
    boto3.client("sqs").send_message(QueueUrl=url, MessageBody="")
    channel.basic_publish("", "work", b"", pika.BasicProperties())


async def awaits(client: Client, exchange: aio_pika.Exchange):
    await client.start_workflow("Ship", id="ship", task_queue="work")
    await exchange.publish(aio_pika.Message(b""), "work")
    await AIOKafkaProducer().send_and_wait("orders")
    await get_channel_layer().group_send("room", {})


def sends_nothing(url, article, socket):
    charge.now(1)
    article.publish()
    socket.send(b"")
    redis.Redis.from_url(url).get("key")
    boto3.client("iot-data").publish(topic="lamp")
