"""A webhook that ignores an event which it has seen, unless MENDED is set."""

import os

from django.core import mail  # noqa: F401
from django.db import transaction

from shop.models import Order
from shop.tasks import send_receipt


@transaction.atomic
def receive(event):
    order, first = Order.objects.get_or_create(email=f"{event}@example.com", status="paid")
    if first or os.environ.get("MENDED"):
        transaction.on_commit(lambda: send_receipt.delay(order.id))


# BLOCK: def test_a_redelivery
