"""Jobs that invite a wrong verdict."""

import functools
import os
import random
import time
import uuid
from pathlib import Path

from django.db import transaction
from django.utils import timezone
from django_tasks import task

from shop import jobs
from shop.jobs import app, mail
from shop.models import Order, Receipt

seen = set()


@functools.cache
def setting(order_id):
    return Order.objects.filter(id=order_id).first()


@app.task
def fills_a_cache_first(order_id):
    setting(-1)
    jobs.silent_skip(order_id)


@app.task
def caches_the_row(order_id):
    setting(order_id)


@app.task
def runs_once(order_id):
    if order_id not in seen:
        seen.add(order_id)
        raise ValueError("only the first run fails")


@app.task
def reads_in_any_order(order_id):
    list(Order.objects.values("id", "price"))


@app.task
def rolls_dice(order_id):
    Order.objects.get(id=order_id)
    token = f"{uuid.uuid4()} {time.time()}"
    Receipt.objects.create(order_id=order_id, price=int(time.time()), token=token)
    for _ in range(20):
        mail(random.choice(["Hello", "Hi"]))


@app.task
def acts_on_a_time(order_id):
    if Order.objects.values_list("changed_at", flat=True).get(id=order_id).year > 2000:
        mail(f"Changed by {timezone.now()}")


@app.task
def locks_and_reports(order_id):
    with transaction.atomic():
        mail(f"Order {order_id} is {Order.objects.select_for_update().get(id=order_id).status}")


@app.task
def locks_and_ignores(order_id):
    with transaction.atomic():
        mail(f"Order {Order.objects.select_for_update().get(id=order_id).id} is paid")


@app.task
def enqueues_another(order_id):
    if Order.objects.get(id=order_id).status == "paid":
        jobs.carries_its_data.delay(order_id)


@app.task
def only_refers(order_id):
    Receipt.objects.create(order_id=order_id, price=1)


@app.task
def gets_or_creates(order_id):
    order = Order.objects.get(id=order_id)
    Receipt.objects.get_or_create(order=order, price=1, token=order.status)


@app.task
def after_a_flush(order_id):
    jobs.silent_skip(order_id)


@app.task
def has_unseen_effects(order_id):
    Order.objects.get(id=order_id)


@app.task
def stays_in_memory(order_id):
    seen.add(-order_id)


@app.task
def deletes_on_commit(order_id):
    transaction.on_commit(Path(os.environ["SHOP_INVOICE"]).unlink)


def catches(order_id):
    try:
        mail(Order.objects.get(id=order_id).status)
    except Order.DoesNotExist:
        return


@task()
def on_immediate_backend(order_id):
    mail(Order.objects.get(id=order_id).status)


@task(takes_context=True)
def with_context(context, order_id):
    mail(f"{Order.objects.get(id=order_id).status}, attempt {context.attempt}")
