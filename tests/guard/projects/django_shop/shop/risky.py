"""Code that is worth a word of advice."""

from django.db import transaction

from shop.models import Order
from shop.tasks import send_receipt


def place_with_unrun_hook():
    def send_each():
        for job in [send_receipt]:
            job.delay(order.pk)

    with transaction.atomic():
        order = Order.objects.create()
        transaction.on_commit(send_each)


def place_several():
    with transaction.atomic():
        for order in Order.objects.bulk_create([Order(), Order()]):
            transaction.on_commit(lambda: send_receipt.delay(order.pk))  # noqa: B023


def cancel(order):
    with transaction.atomic():
        transaction.on_commit(lambda: send_receipt.delay(order.pk))
        order.delete()


def enqueue_then_pay(order):
    send_receipt.delay(order.pk)
    order.status = "paid"
    order.save()


def hook_then_pay(order):
    transaction.on_commit(lambda: send_receipt.delay(order.pk))
    order.status = "paid"
    order.save()
