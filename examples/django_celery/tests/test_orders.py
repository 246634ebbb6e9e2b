"""Ordinary tests, which pass with the bug: an eager job sees the request's uncommitted rows."""

import pytest

from shop.models import Label, Order, Reservation


@pytest.fixture(autouse=True)
def eager(settings):
    settings.CELERY_TASK_ALWAYS_EAGER = True


@pytest.fixture
def order(db):
    return Order.objects.create(email="buyer@example.com", address="1 Old Road")


def test_a_new_order_reserves_stock(client, db):
    response = client.post("/orders", {"email": "buyer@example.com", "address": "1 Old Road"})
    assert Reservation.objects.get().order_id == response.json()["id"]


def test_paying_sends_a_receipt(client, order, mailoutbox):
    client.post(f"/orders/{order.id}/pay")
    assert [mail.subject for mail in mailoutbox] == ["Your receipt"]


def test_a_new_address_prints_a_label(client, order):
    client.post(f"/orders/{order.id}/address", {"address": "2 New Street"})
    assert Label.objects.get().address == "2 New Street"


def test_cancelling_sends_a_mail(client, order, mailoutbox):
    client.post(f"/orders/{order.id}/cancel")
    assert [mail.subject for mail in mailoutbox] == ["Cancelled"]
