"""An application script whose one request runs twice at once. A test appends its ACTION."""

import dramatiq
from dramatiq.brokers.stub import StubBroker
from sqlalchemy import create_engine, text

ACTION = "pay"


def start(database):
    engine = create_engine("postgresql+psycopg://", creator=database.connect)

    def run(sql):
        with engine.begin() as db:
            result = db.execute(text(sql))
            return result.scalar() if result.returns_rows else None

    run("CREATE TABLE orders AS SELECT false AS paid, 0 AS receipts, 0 AS credit")

    @dramatiq.actor(broker=StubBroker())
    def send_receipt():
        run("UPDATE orders SET receipts = receipts + 1")

    def pay():
        if not run("SELECT paid FROM orders"):
            run("UPDATE orders SET paid = true")
            send_receipt.send()

    def top_up():
        run(f"UPDATE orders SET credit = {run('SELECT credit FROM orders') + 1}")

    def check():
        assert run("SELECT receipts = 1 OR credit = 2 FROM orders")

    return [{"pay": pay, "top_up": top_up}[ACTION]] * 2, check
