from django.db import transaction

from shop.models import Order
from shop.tasks import ship


class Step:
    def finish(self, order):
        self.tell(order)

    def tell(self, order): ...


class Loud(Step):
    def tell(self, order):
        ship.delay(order.pk)


class Quiet(Step):
    @transaction.atomic
    def run(self, order):
        order.save()
        self.finish(order)


class Importer:
    @transaction.atomic
    def run(self):
        self.imported(Order.objects.create())

    def imported(self, order):
        raise NotImplementedError


class CsvImporter(Importer):
    def imported(self, order):
        ship.delay(order.pk)  # likely


def update(order, notify=True, remind=False):
    order.save()
    if remind:
        ship.delay(order.pk)  # likely
    if not notify:
        return
    ship.delay(order.pk)


@transaction.atomic
def update_quietly(order):
    update(order, notify=False, remind=True)


class Courier:
    def book_pickup(self, order):
        ship.delay(order.pk)  # likely

    def extract(self):
        ship.delay()  # suspect


@transaction.atomic
def by_name_alone(order, context):
    order.save()
    context.service.book_pickup(order)


def paid(order):
    ship.delay(order.pk)  # likely


def refunded(order):
    ship.delay(order.pk)


HANDLERS = {"paid": paid, "refunded": refunded}


def handle(event, order):
    HANDLERS[event](order)


class Webhooks:
    def order_placed(self, order):
        ship.delay(order.pk)  # likely

    def order_dropped(self, order):
        ship.delay(order.pk)


def tell_plugins(plugins, name, order):
    for plugin in plugins:
        getattr(plugin, name)(order)


@transaction.atomic
def dispatches(order, plugins):
    order.save()
    handle("paid", order)
    tell_plugins(plugins, "order_placed", order)


def ping(order, turns):
    if turns:
        pong(order, turns - 1)
    ship.delay(order.pk)  # likely


def pong(order, turns):
    ping(order, turns)


@transaction.atomic
def enters_a_cycle(order, turns):
    order.save()
    pong(order, turns)


@transaction.atomic
def keeps_the_method(order, urgent, jobs):
    order.save()
    send = ship.delay if urgent else print
    send(order.pk)  # likely
    jobs["ship"].delay(order.pk)  # likely
    order.animation.delay(3)  # suspect
