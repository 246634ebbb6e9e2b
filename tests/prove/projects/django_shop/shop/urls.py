import django_rq
from django.http import HttpResponse
from django.urls import path

from shop import awkward_jobs
from shop.models import Order


def pay(request, order_id, name):
    order = Order(id=order_id, status="paid")
    order.save()
    getattr(awkward_jobs, name).delay(order.id)
    return HttpResponse()


def create(request):
    order = Order.objects.create()
    awkward_jobs.only_refers.delay(order.id)
    awkward_jobs.with_context.enqueue(order.id)
    django_rq.enqueue(awkward_jobs.catches, order.id)
    return HttpResponse()


urlpatterns = [path("pay/<int:order_id>/<name>", pay), path("create", create)]
