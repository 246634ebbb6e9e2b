from functools import partial

from asgiref.sync import async_to_sync
from background_task import background
from channels.layers import get_channel_layer
from confluent_kafka import Producer
from django.db import transaction

from shop.models import Order

# It has no servers, so its messages stay in its buffer.
producer = Producer({"log_level": 0})


@background
def charge(order_id):
    with transaction.atomic():
        Order.objects.filter(pk=order_id).update(paid=True)
        producer.produce("payments", b"")


def schedule(alias):
    with transaction.atomic(using=alias):
        charge(Order.objects.using(alias).create().pk)


@transaction.atomic
def broadcast():
    order = Order.objects.create()
    async_to_sync(get_channel_layer().group_send)(f"order_{order.pk}", {"type": "placed"})


@transaction.atomic
def produce_afterwards():
    Order.objects.create()
    transaction.on_commit(partial(producer.produce, "orders", b""))
