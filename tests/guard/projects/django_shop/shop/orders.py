"""Code that enqueues at the right time, or has a reason not to."""

from functools import partial

import django_rq
from django.db import transaction

import racekit
from shop import jobs, tasks
from shop.models import Order


def remind(order_id):
    tasks.send_receipt.delay(order_id)


def place_then_enqueue():
    with transaction.atomic():
        order = Order.objects.create()
    tasks.send_receipt.delay(order.pk)


def place_with_hook():
    with transaction.atomic():
        order = Order.objects.create()
        transaction.on_commit(lambda: tasks.send_receipt.delay(order.pk))


def place_in_ledger_with_hook():
    with transaction.atomic(using="ledger"):
        order = Order.objects.using("ledger").create()
        transaction.on_commit(partial(tasks.send_receipt.delay, order.pk), using="ledger")


def place_several_with_hooks():
    with transaction.atomic():
        for order in Order.objects.bulk_create([Order(), Order()]):
            transaction.on_commit(lambda pk=order.pk: tasks.send_receipt.delay(pk))


def place_with_survey():
    with transaction.atomic():
        tasks.send_survey.delay_on_commit(Order.objects.create().pk)


def index_on_commit():
    with transaction.atomic():
        jobs.index_committed_order(Order.objects.create().pk)


def export_on_commit():
    with transaction.atomic():
        django_rq.enqueue(jobs.export_order, Order.objects.create().pk)


def remind_under_lock(order_id):
    with transaction.atomic():
        order = Order.objects.select_for_update().get(pk=order_id)
        tasks.send_receipt.delay(order.pk)


def remind_after_updating_nothing(order_id):
    with transaction.atomic():
        Order.objects.filter(pk=order_id, status="no such status").update(status="paid")
        tasks.send_receipt.delay(order_id)


def place_and_track_job():
    with transaction.atomic():
        order = Order.objects.create()
    order.job_id = tasks.send_receipt.delay(order.pk).id
    order.save(update_fields=["job_id"])
    return order


def place_slowly(while_open):
    with transaction.atomic():
        Order.objects.create()
        while_open()


def archive_with_order():
    with transaction.atomic():
        return jobs.archive_order.enqueue(Order.objects.create().pk)


def bill_with_order():
    with transaction.atomic():
        return jobs.bill_order.defer(order_id=Order.objects.create().pk)


def place_running_the_body():
    with transaction.atomic():
        return tasks.send_receipt(Order.objects.create().pk)


def place_applying_the_task():
    with transaction.atomic():
        return tasks.send_receipt.apply([Order.objects.create().pk]).get()


def invoice_under_lock(order_id):
    with transaction.atomic():
        Order.objects.select_for_update().get(pk=order_id)
        return tasks.issue_invoice.delay()


class Courier:
    def send(self, order_id):
        raise NotImplementedError

    def delay(self, days):
        raise NotImplementedError


courier = Courier()


def postpone_delivery():
    with transaction.atomic():
        courier.send(Order.objects.create().pk)
        courier.delay(2)


def flag_fraud():
    with transaction.atomic():
        tasks.alert_security.delay(Order.objects.create(status="flagged").pk)


def place_with_early_label():
    with transaction.atomic():
        order = Order.objects.create()
        with racekit.allow("The label needs only the number"):
            tasks.print_label.delay(order.pk)


def place_sample():
    with transaction.atomic():
        tasks.print_label.delay(Order.objects.create(status="sample").pk)
