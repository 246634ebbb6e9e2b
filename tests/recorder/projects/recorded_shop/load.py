"""Sends concurrent requests, waits for every job, and prints what really happened."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from django.db import connection
from django.test import Client

from receipts.jobs import Order, signalling, wait_for
from receipts.views import PATHS, TRUTH, jobs

ORDERS = range(1, 1 + int(sys.argv[1]) * len(PATHS))


def request(order_id):
    try:
        assert Client().post(f"/{order_id}").status_code == 200
    finally:
        connection.close()


with connection.schema_editor() as editor:
    editor.create_model(Order)
Order.objects.bulk_create(Order(pk=order_id, status="pending") for order_id in ORDERS)
with ThreadPoolExecutor(6) as pool:
    list(pool.map(request, ORDERS))
truth = {}
for order_id, job in jobs.items():
    wait_for(job)
    path = PATHS[order_id % len(PATHS)]
    saw = signalling.hget("saw", order_id).decode()
    truth[job.id] = {"order": order_id, "path": path.__name__, "is": TRUTH[path], "saw": saw}
print(json.dumps(truth))
