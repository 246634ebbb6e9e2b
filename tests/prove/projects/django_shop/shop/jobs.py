import os
import socket
import uuid

import dramatiq
import huey
from celery import Celery
from django.core.mail import send_mail
from django.db import transaction
from dramatiq.brokers.stub import StubBroker

from shop.models import Order, Receipt

app = Celery(broker="memory://localhost")
app.conf.task_always_eager = True
broker, queue = StubBroker(), huey.MemoryHuey()


def mail(subject):
    send_mail(subject, "", None, ["customer@example.com"])


@app.task(bind=True)
def silent_skip(self, order_id):
    if Order.objects.get(id=order_id).status == "paid":
        mail("Receipt")


@dramatiq.actor(broker=broker)
def missing_row(order_id):
    mail(Order.objects.get(id=order_id).status)


@queue.task()
def stale_copy(order_id):
    price = Order.objects.values_list("price", flat=True).get(id=order_id)
    Receipt.objects.create(order_id=order_id, price=price, token=uuid.uuid4().hex)


def on_real_rq(order_id):
    mail(Order.objects.get(id=order_id).status)


@app.task
def in_a_subtest(order_id):
    mail(Order.objects.get(id=order_id).status)


@app.task
def by_its_second_test(order_id):
    mail(Order.objects.get(id=order_id).status)


@app.task
def before_any_statement():
    Order.objects.create(price=Order.objects.filter(status="first").count())


@app.task
def same_effect(order_id):
    Order.objects.get(id=order_id)
    mail("Something changed")


@app.task
def carries_its_data(order_id):
    mail(f"Order {order_id} is paid")


@app.task
def reads_only_a_timestamp(order_id):
    Order.objects.values("changed_at").get(id=order_id)


@app.task
def locks(order_id):
    with transaction.atomic():
        if Order.objects.select_for_update().get(id=order_id).status == "paid":
            mail("Receipt")


@app.task
def calls_out(order_id):
    Order.objects.get(id=order_id)
    socket.create_connection(("127.0.0.1", int(os.environ["SHOP_PARTNER_PORT"]))).close()
