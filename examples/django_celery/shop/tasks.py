from django.core.mail import send_mail

import racekit
from shop.celery import app
from shop.models import Label, Order, Receipt, Reservation


@app.task
def reserve_stock(order_id):
    Reservation.objects.create(order=Order.objects.get(id=order_id))


@app.task
def send_receipt(order_id):
    order = Order.objects.get(id=order_id)
    racekit.observe(state=f"status={order.status}")
    if order.status != "paid":
        racekit.observe(skipped="not paid")
        return
    Receipt.objects.create(order=order)
    send_mail("Your receipt", f"Order {order.id} is paid.", None, [order.email])


@app.task
def print_label(order_id):
    order = Order.objects.get(id=order_id)
    Label.objects.create(order=order, address=order.address)


@app.task
def send_cancellation(email, order_id):
    send_mail("Cancelled", f"Order {order_id} is cancelled.", None, [email])
