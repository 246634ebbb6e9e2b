"""Code that enqueues too early."""

import asyncio
import logging
from datetime import timedelta

import django_rq
from asgiref.sync import async_to_sync, sync_to_async
from celery import chain, chord, group
from django.db import transaction
from django.utils import timezone

from shop import jobs
from shop.models import Order
from shop.tasks import app, issue_invoice, print_label, send_receipt


class PaymentDeclined(Exception):
    pass


def place_order():
    with transaction.atomic():
        order = Order.objects.create()
        send_receipt.delay(order.pk)


def place_labelled_order():
    with transaction.atomic():
        order = Order.objects.create()
        print_label.delay(order.pk)


@transaction.atomic
def import_order():
    confirm(Order.objects.create())


def confirm(order):
    notify(order)


def notify(order):
    send_receipt.delay(order.pk)


def place_after_inner_block():
    with transaction.atomic():
        save_then_enqueue()


def save_then_enqueue():
    with transaction.atomic():
        order = Order.objects.create()
    send_receipt.delay(order.pk)


def enqueue_then_pay(order):
    with transaction.atomic():
        send_receipt.delay(order.pk)
        mark_paid(order)


def mark_paid(order):
    Order.objects.filter(pk=order.pk).update(status="paid")


def place_declined_order():
    with transaction.atomic():
        order = Order.objects.create()
        send_receipt.delay(order.pk)
        raise PaymentDeclined


def place_order_with_declined_extra():
    with transaction.atomic():
        Order.objects.create()
        add_declined_extra()


def add_declined_extra():
    with transaction.atomic():
        extra = Order.objects.create()
        send_receipt.delay(extra.pk)
        transaction.set_rollback(True)


def place_with_countdown():
    with transaction.atomic():
        order = Order.objects.create()
        send_receipt.apply_async([order.pk], countdown=5)


def place_with_eta():
    with transaction.atomic():
        order = Order.objects.create()
        send_receipt.apply_async([order.pk], eta=timezone.now() + timedelta(minutes=1))


def place_calling_the_callback():
    with transaction.atomic():
        order = Order.objects.create()
        transaction.on_commit(send_receipt.delay(order.pk))


def place_in_ledger_with_default_hook():
    with transaction.atomic(using="ledger"):
        order = Order.objects.using("ledger").create()
        transaction.on_commit(lambda: send_receipt.delay(order.pk))


def place_in_ledger():
    with transaction.atomic(using="ledger"):
        order = Order.objects.using("ledger").create()
        send_receipt.delay(order.pk)


def place_with_group():
    with transaction.atomic():
        order = Order.objects.create()
        group(send_receipt.si(order.pk), print_label.si(order.pk)).apply_async()


def place_with_chain():
    with transaction.atomic():
        order = Order.objects.create()
        chain(send_receipt.si(order.pk), print_label.si(order.pk)).delay()


def place_with_chord():
    with transaction.atomic():
        order = Order.objects.create()
        chord([send_receipt.si(order.pk), print_label.si(order.pk)])(issue_invoice.si())


def place_by_task_name():
    with transaction.atomic():
        order = Order.objects.create()
        app.send_task("warehouse.reserve", [order.pk])


def place_swallowing_errors():
    with transaction.atomic():
        order = Order.objects.create()
        try:
            send_receipt.delay(order.pk)
        except Exception:
            logging.exception("could not queue the receipt")


def place_through_async_code():
    with transaction.atomic():
        order = Order.objects.create()
        async_to_sync(announce)(order)


async def announce(order):
    await sync_to_async(enqueue_announcement)(order)


def enqueue_announcement(order):
    send_receipt.delay(order.pk)


def place_in_worker_thread():
    with transaction.atomic():
        order = Order.objects.create()
        send_receipt.delay(order.pk)


def place_from_event_loop():
    async def announce_now(order_id):
        await asyncio.to_thread(label_now, order_id)

    with transaction.atomic():
        asyncio.run(announce_now(Order.objects.create().pk))


def label_now(order_id):
    print_label.delay(order_id)


def export_at_once():
    with transaction.atomic():
        order = Order.objects.create()
        django_rq.get_queue(autocommit=True).enqueue(jobs.export_order, order.pk)


def export_later():
    with transaction.atomic():
        order = Order.objects.create()
        django_rq.get_queue().enqueue_in(timedelta(minutes=1), jobs.export_order, order.pk)


def export_from_ledger():
    with transaction.atomic(using="ledger"):
        order = Order.objects.using("ledger").create()
        django_rq.enqueue(jobs.export_order, order.pk)


def index_at_once():
    with transaction.atomic():
        order = Order.objects.create()
        jobs.index_order(order.pk)


def score_at_once():
    with transaction.atomic():
        order = Order.objects.create()
        jobs.score_order.enqueue(order.pk)


def archive_from_ledger():
    with transaction.atomic(using="ledger"):
        order = Order.objects.using("ledger").create()
        jobs.archive_order.enqueue(order.pk)


def bill_from_ledger():
    with transaction.atomic(using="ledger"):
        order = Order.objects.using("ledger").create()
        jobs.bill_order.defer(order_id=order.pk)
