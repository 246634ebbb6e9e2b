"""Each path enqueues one receipt. `TRUTH` says what that is, whatever the recorder makes of it."""

from contextlib import suppress

from django.db import transaction
from django.http import HttpResponse
from django.urls import path

import racekit
from receipts.jobs import send_receipt, wait_for
from receipts.models import Order

jobs = {}


class DeclinedError(Exception):
    pass


def pay(order_id):
    Order.objects.filter(pk=order_id).update(status="paid")
    racekit.observe(f"order={order_id}", "status=paid", written=True)


def enqueue(order_id):
    jobs[order_id] = send_receipt.delay(order_id, email="private@example.com")
    return jobs[order_id]


def after_the_block(order_id):
    with transaction.atomic():
        pay(order_id)
    enqueue(order_id)


@transaction.atomic
def on_commit(order_id):
    pay(order_id)
    transaction.on_commit(lambda: enqueue(order_id))


@transaction.atomic
def read_only(order_id):
    Order.objects.get(pk=order_id)
    wait_for(enqueue(order_id))


@transaction.atomic
def stores_job_id(order_id):
    Order.objects.filter(pk=order_id).update(task_id=enqueue(order_id).id)


@transaction.atomic
def write_undone_first(order_id):
    with suppress(DeclinedError), transaction.atomic():
        pay(order_id)
        raise DeclinedError
    enqueue(order_id)


@transaction.atomic
def racy(order_id):
    pay(order_id)
    enqueue(order_id)


@transaction.atomic
def job_wins(order_id):
    pay(order_id)
    wait_for(enqueue(order_id))


@transaction.atomic
def writes_later(order_id):
    enqueue(order_id)
    pay(order_id)


@transaction.atomic
def after_an_inner_block(order_id):
    after_the_block(order_id)


def rollback(order_id):
    with suppress(DeclinedError), transaction.atomic():
        pay(order_id)
        enqueue(order_id)
        raise DeclinedError


@transaction.atomic
def savepoint_rollback(order_id):
    rollback(order_id)


TRUTH = {
    **dict.fromkeys([after_the_block, on_commit, read_only, stores_job_id], "safe"),
    write_undone_first: "safe",
    **dict.fromkeys([racy, job_wins, writes_later, after_an_inner_block], "exposed"),
    **dict.fromkeys([rollback, savepoint_rollback], "undone"),
}
PATHS = list(TRUTH)


def checkout(request, order_id):
    PATHS[order_id % len(PATHS)](order_id)
    return HttpResponse()


urlpatterns = [path("<int:order_id>", checkout)]
