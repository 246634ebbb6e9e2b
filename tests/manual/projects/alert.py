from django.db import transaction

from shop import jobs


def checkout(order):
    order.save()
    jobs.enqueue("send_alert")


def test_alert(order):
    with transaction.atomic():
        checkout(order)
