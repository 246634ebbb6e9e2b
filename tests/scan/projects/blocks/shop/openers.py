from contextlib import ExitStack

from django.db import transaction
from django.db.transaction import atomic as all_or_nothing
from django.utils.decorators import method_decorator
from django.views import View

from . import tasks, wrappers
from .models import Order
from .tasks import ship


def renamed_import(order):
    with all_or_nothing():
        order.save()
        ship.delay(order.pk)  # likely


def own_context_manager(order):
    with wrappers.timed(), wrappers.traced_atomic():
        order.save()
        tasks.mail.delay(order.pk)  # likely


@wrappers.traced_atomic()
def context_manager_as_decorator(order):
    order.save()
    tasks.Archive().delay(order.pk)  # likely


@wrappers.logged
@wrappers.retrying(3)
def own_decorator(order):
    order.save()
    ship.s(order.pk).apply_async()  # likely


@wrappers.logged
def plain_decorator(order):
    with wrappers.timed():
        order.save()
        ship.delay(order.pk)


def own_class(order):
    with wrappers.Locked():
        order.save()
        ship.delay(order.pk)  # likely


def callback_runner():
    def work():
        ship.delay(Order.objects.create().pk)  # likely

    wrappers.in_transaction(work)


def exit_stack(order):
    with ExitStack() as stack:
        stack.enter_context(transaction.atomic())
        order.save()
        ship.delay(order.pk)  # likely
    ship.delay(order.pk)


@method_decorator(transaction.atomic, name="dispatch")
class Checkout(View):
    def post(self, request):
        ship.delay(Order.objects.create().pk)  # likely


class AtomicMixin:
    @method_decorator(transaction.atomic)
    def dispatch(self, request):
        return super().dispatch(request)


class Refund(AtomicMixin, View):
    def post(self, request):
        ship.delay(Order.objects.create().pk)  # likely
