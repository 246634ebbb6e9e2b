"""Regression tests, which fail until the fix."""

from shop.celery import app
from shop.models import Order, Receipt


def new_order():
    return Order.objects.create(email="buyer@example.com", address="1 Old Road")


def test_in_every_order(race, client, transactional_db, mailoutbox):
    order = new_order()

    def check():
        assert len(mailoutbox) == 1, "no receipt was sent"

    race(lambda: client.post(f"/orders/{order.id}/pay"), check)


def test_with_a_real_worker(client, transactional_db, real_worker):
    app.control.purge()  # Jobs that earlier tests left in the broker.
    worker = real_worker("celery", "-A", "shop", "worker", "--concurrency=1", "--without-mingle")
    for _ in range(50):
        client.post(f"/orders/{new_order().id}/pay")
    assert [job.error for job in worker.finished] == [None] * 50
    lost = 50 - Receipt.objects.count()
    assert not lost, f"{lost} of 50 receipts were lost"
