from dramatiq import actor

import racekit
from shop import mail
from shop.broker import broker
from shop.database import JobSession
from shop.models import Label, Order, Receipt, Reservation


@actor(broker=broker)
def reserve_stock(order_id):
    with JobSession.begin() as session:
        order = session.get_one(Order, order_id)
        session.add(Reservation(order_id=order.id))


@actor(broker=broker)
def send_receipt(order_id):
    with JobSession.begin() as session:
        order = session.get_one(Order, order_id)
        racekit.observe(state=f"status={order.status}")
        if order.status != "paid":
            racekit.observe(skipped="not paid")
            return
        session.add(Receipt(order_id=order.id))
    mail.send(order.email, "Your receipt")


@actor(broker=broker)
def print_label(order_id):
    with JobSession.begin() as session:
        order = session.get_one(Order, order_id)
        session.add(Label(order_id=order.id, address=order.address))


@actor(broker=broker)
def send_cancellation(email, order_id):
    mail.send(email, f"Order {order_id} is cancelled")
