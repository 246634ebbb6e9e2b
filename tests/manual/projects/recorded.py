# ruff: noqa: F841
import sqlite3
from types import SimpleNamespace

import dramatiq
from dramatiq.brokers.stub import StubBroker

broker = StubBroker()


@dramatiq.actor(broker=broker)
def send_receipt(order_id):
    order = SimpleNamespace(id=order_id, status="pending")
    # IN THE JOB


worker = dramatiq.Worker(broker, worker_timeout=10)
worker.start()
order = SimpleNamespace(id=7)
with sqlite3.connect(":memory:") as db:
    db.execute("CREATE TABLE orders (status)")
    db.execute("INSERT INTO orders VALUES ('paid')")
    # IN THE REQUEST
    send_receipt.send(order.id)
    broker.join("default")
worker.stop()
