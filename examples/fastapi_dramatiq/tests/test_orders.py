"""Ordinary tests, which pass with the bug: they run each job after the response."""

from sqlalchemy import select

from shop.broker import broker
from shop.database import JobSession
from shop.models import Label, Reservation


def run_jobs():
    queue = broker.consume("default", timeout=10)
    while message := next(queue):
        broker.get_actor(message.actor_name)(*message.args)
        queue.ack(message)


def stored(column):
    with JobSession() as session:
        return session.scalars(select(column)).all()


def test_a_new_order_reserves_stock(client):
    response = client.post("/orders", json={"email": "buyer@example.com", "address": "1 Old Road"})
    run_jobs()
    assert stored(Reservation.order_id) == [response.json()["id"]]


def test_paying_sends_a_receipt(client, new_order, send_mail):
    client.post(f"/orders/{new_order().id}/pay")
    run_jobs()
    send_mail.assert_called_once_with("buyer@example.com", "Your receipt")


def test_a_new_address_prints_a_label(client, new_order):
    client.post(f"/orders/{new_order().id}/address", json={"address": "2 New Street"})
    run_jobs()
    assert stored(Label.address) == ["2 New Street"]


def test_cancelling_sends_a_mail(client, new_order, send_mail):
    order = new_order()
    client.post(f"/orders/{order.id}/cancel")
    run_jobs()
    send_mail.assert_called_once_with("buyer@example.com", f"Order {order.id} is cancelled")
