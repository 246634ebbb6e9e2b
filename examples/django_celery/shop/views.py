"""No view mentions a transaction, but ATOMIC_REQUESTS puts one around each."""

from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

import racekit
from shop import tasks
from shop.models import Order


@require_POST
def create(request):
    order = Order.objects.create(email=request.POST["email"], address=request.POST["address"])
    tasks.reserve_stock.delay(order.id)
    return JsonResponse({"id": order.id}, status=201)


@require_POST
def pay(request, order_id):
    order = get_object_or_404(Order, id=order_id)
    order.status = "paid"
    order.save()
    racekit.observe(f"order={order.id}", "status=paid", written=True)
    tasks.send_receipt.delay(order.id)
    return JsonResponse({"status": order.status})


@require_POST
def change_address(request, order_id):
    order = get_object_or_404(Order, id=order_id)
    order.address = request.POST["address"]
    order.save()
    tasks.print_label.delay(order.id)
    return JsonResponse({"address": order.address})


@require_POST
def cancel(request, order_id):
    order = get_object_or_404(Order, id=order_id)
    order.status = "cancelled"
    order.save()
    tasks.send_cancellation.delay(order.email, order.id)
    return JsonResponse({"status": order.status})
