from django.db import transaction
from django.http import HttpResponse

from shop.models import Order
from shop.tasks import send_receipt


def buy(request):
    send_receipt.delay(Order.objects.create().pk)
    return HttpResponse(status=201)


def reorder(request):
    send_receipt.delay(Order.objects.create().pk)
    return HttpResponse(status=201)


@transaction.non_atomic_requests
def donate(request):
    send_receipt.delay(Order.objects.create().pk)
    return HttpResponse(status=201)


def renew(request):
    order = Order.objects.create()
    transaction.on_commit(lambda: send_receipt.delay(order.pk))
    order.status = "renewed"
    order.save()
    return HttpResponse(status=201)


def subscribe(request):
    order = Order.objects.create()
    transaction.on_commit(lambda: [job.delay(order.pk) for job in [send_receipt]])
    return HttpResponse(status=201)
