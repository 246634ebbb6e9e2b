import django_rq
from django.db import transaction

from shop import awkward_jobs, jobs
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


@transaction.atomic
def enqueue_first():
    jobs.before_any_statement.delay()
    Order.objects.create(status="first")


@transaction.atomic
def create_for_rq():
    order = Order.objects.create()
    order.job_id = django_rq.enqueue(jobs.on_real_rq, order.id).id


@transaction.atomic
def create_for_django_tasks():
    awkward_jobs.on_immediate_backend.enqueue(order_id=Order.objects.create().id)
