"""Regression tests, which fail until the fix."""

from shop.database import JobSession
from shop.models import Receipt


def test_in_every_order(race, client, new_order, send_mail):
    order = new_order()

    def check():
        assert send_mail.call_count == 1, "no receipt was sent"

    race(lambda: client.post(f"/orders/{order.id}/pay"), check, reset=send_mail.reset_mock)


def test_with_a_real_worker(client, new_order, real_worker):
    worker = real_worker("dramatiq", "shop.jobs", "--processes=1", "--threads=1")
    for _ in range(50):
        client.post(f"/orders/{new_order().id}/pay")
    assert [job.error for job in worker.finished] == [None] * 50
    with JobSession() as session:
        lost = 50 - session.query(Receipt).count()
    assert not lost, f"{lost} of 50 receipts were lost"
