from functools import partial

from django.db import transaction

from shop import wrappers
from shop.models import Order
from shop.tasks import bill, ship


@wrappers.on_commit_only
def announce(order):
    ship.delay(order.pk)


def notify(order):
    ship.delay(order.pk)


@transaction.atomic
def waits_in_every_way(order):
    order.save()
    transaction.on_commit(ship.si(order.pk).delay)
    transaction.on_commit(partial(notify, order))
    wrappers.call_event(notify, order)
    wrappers.call_event(ship.delay, order.pk)
    announce(order)
    bill.delay(order.pk)
    ship.delay_on_commit(order.pk)
    ship(order.pk)


@transaction.atomic
def only_locks(order_id):
    ship.delay(Order.objects.select_for_update().get(pk=order_id).pk)


@transaction.atomic
def writes_on_the_other_branch(order, again):
    if again:
        ship.delay(order.pk)
        return
    order.save()


@transaction.atomic
def stores_only_the_id(order):
    result = ship.delay(order.pk)
    order.task_id = result.id
    order.save()


@transaction.atomic
def stores_more_than_the_id(order):
    order.task_id = ship.delay(order.pk).id  # likely
    order.status = "sent"
    order.save()


@transaction.atomic
def may_write(order, step):
    step(order)
    ship.delay(order.pk)  # suspect


@transaction.atomic
def tells_of_a_failure(order, user_id):
    order.save()
    if order.status == "bad":
        ship.delay(user_id)  # suspect
        raise ValueError


@transaction.atomic
def guesses_from_one_word(order, element):
    order.save()
    element.extract()


def called_and_not_passed(order):
    transaction.on_commit(ship.delay(order.pk))  # likely


def make_callback(order):
    return lambda: ship.delay(order.pk)


def passes_what_a_factory_makes(order):
    transaction.on_commit(make_callback(order))


def loops(orders, owner):
    for order in orders:
        pk = order.pk
        same = owner.pk
        transaction.on_commit(lambda: ship.delay(pk))  # noqa: B023  # likely
        transaction.on_commit(lambda: ship.delay(same))  # noqa: B023
        transaction.on_commit(lambda pk=pk: ship.delay(pk))
    for order in orders:
        with transaction.atomic():
            transaction.on_commit(lambda: ship.delay(order.pk))  # noqa: B023


def aliases(order, alias):
    with transaction.atomic(using="ledger"):
        order.save(using="ledger")
        transaction.on_commit(lambda: ship.delay(order.pk))  # likely
        transaction.on_commit(lambda: ship.delay(order.pk), using="ledger")
    with transaction.atomic(using=alias):
        order.save(using=alias)
        transaction.on_commit(lambda: ship.delay(order.pk), using=alias)
    with transaction.atomic():
        order.save(using="ledger")
        ship.delay(order.pk)
