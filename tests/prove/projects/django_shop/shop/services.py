from django.db import transaction

from shop import jobs
from shop.models import Order


@transaction.atomic
def pay(order, name):
    order.status = "paid"
    order.save()
    getattr(jobs, name).delay(order.id)


@transaction.atomic
def create():
    jobs.missing_row.send(Order.objects.create().id)


@transaction.atomic
def reprice(order):
    jobs.stale_copy(order.id)
    Order.objects.filter(id=order.id).update(price=80)
