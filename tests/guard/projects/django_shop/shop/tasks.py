from celery import Celery
from django.conf import settings
from django.db import transaction

from shop.models import Invoice, Order

app = Celery("shop", broker=settings.REDIS_URL, backend="cache+memory://", fixups=[])
django_app = Celery("shop", broker=settings.REDIS_URL, set_as_current=False)
app.set_default()


@app.task
def send_receipt(order_id):
    return order_id


@app.task
def print_label(order_id):
    return order_id


@app.task
def sync_customer(customer_id):
    return customer_id


@app.task
def alert_security(order_id):
    return order_id


@app.task
def issue_invoice():
    with transaction.atomic():
        return Invoice.objects.create().pk


@app.task
def fulfil(order_id):
    with transaction.atomic():
        Order.objects.filter(pk=order_id).update(status="packed")
        print_label.delay(order_id)


@app.task
def fulfil_then_label(order_id):
    with transaction.atomic():
        Order.objects.filter(pk=order_id).update(status="packed")
    print_label.delay(order_id)


@django_app.task
def send_survey(order_id):
    return order_id
