# ruff: noqa: E402, F401, F821

import django

from shop.celery import app

django.setup()
from django.core.management import call_command
from django.db import transaction

from racekit import queue
from shop.models import Order, Receipt

call_command("migrate", run_syncdb=True, verbosity=0)

# BLOCK: first_delivery

order = Order.objects.create()
for _ in range(2):
    send_receipt.apply([order.id], task_id="one message", throw=True)
print(Receipt.objects.count())
