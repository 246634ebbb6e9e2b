"""Several requests at once, and jobs that wait for each other."""

import dramatiq
import pytest
from celery import chain, chord, group
from django.core import mail
from django.db import transaction
from dramatiq.brokers.stub import StubBroker
from huey import MemoryHuey

import racekit
from shop.jobs import app, silent_skip
from shop.models import Order, Receipt

broker, huey = StubBroker(), MemoryHuey()


@pytest.fixture
def order(transactional_db):
    return Order.objects.create()


def one_mail():
    assert len(mail.outbox) == 1


def pay_once(order, *, locking):
    orders = Order.objects.select_for_update() if locking else Order.objects
    with transaction.atomic():
        if orders.get(id=order.id).status == "pending":
            Order.objects.filter(id=order.id).update(status="paid")
            transaction.on_commit(lambda: silent_skip.delay(order.id))


def test_a_double_click_is_found_and_replayed(race, order):
    clicks = [lambda: pay_once(order, locking=False)] * 2
    with pytest.raises(AssertionError, match="fails in this order") as found:
        race(clicks, one_mail)
    assert "request 2" in str(found.value)
    with pytest.raises(AssertionError, match="fails in this order"):
        race(clicks, one_mail, replay=found.value.token)


def test_a_lock_makes_the_double_click_safe(race, order):
    assert race([lambda: pay_once(order, locking=True)] * 2, one_mail) > 1


def test_different_requests_need_no_job_to_race(race, order):
    def raise_price(by):
        price = Order.objects.get().price
        Order.objects.update(price=price + by)

    with pytest.raises(AssertionError, match="fails in this order"):
        race(
            [lambda: raise_price(1), lambda: raise_price(2)],
            lambda: Order.objects.get().price == 103,
        )


@pytest.mark.parametrize("actions", [[], [print] * 10, [print, 7]])
def test_a_bad_list_of_actions_is_refused(race, order, actions):
    with pytest.raises(racekit.RacekitError, match="racekit needs"):
        race(actions, one_mail)


def charge(order_id):
    Order.objects.filter(id=order_id).update(status="paid")
    return order_id


def bill(order_id):
    if Order.objects.get(id=order_id).status == "paid":
        Receipt.objects.create(order_id=order_id, price=1)
    return 1


def total(counts):
    Order.objects.update(price=sum(counts) + Receipt.objects.count())


charge_task, bill_task, total_task = (app.task(each) for each in (charge, bill, total))
charge_actor, bill_actor = (dramatiq.actor(each, broker=broker) for each in (charge, bill))
charge_huey, bill_huey = (huey.task()(each) for each in (charge, bill))
CHAINS = {
    "immutable": lambda pk: chain(charge_task.si(pk), bill_task.si(pk)).delay(),
    "result": lambda pk: (charge_task.s() | bill_task.s()).delay(pk),
    "dramatiq": lambda pk: dramatiq.pipeline(
        [charge_actor.message(pk), bill_actor.message()], broker=broker
    ).run(),
    "huey": lambda pk: huey.enqueue(charge_huey.s(pk).then(bill_huey)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chains_links_run_in_their_order(race, order, name):
    race(lambda: CHAINS[name](order.id), lambda: Receipt.objects.count() == 1)


def test_a_groups_members_do_not(race, order):
    with pytest.raises(AssertionError, match="fails in this order"):
        race(
            lambda: group(charge_task.si(order.id), bill_task.si(order.id)).delay(),
            lambda: Receipt.objects.count() == 1,
        )


def test_a_chords_body_waits_for_its_whole_header(race, order, monkeypatch):
    # A chord needs a result backend, which these settings do not have.
    monkeypatch.setattr(chord, "apply_async", lambda *_, **__: None)
    charge(order.id)
    race(
        lambda: chord((bill_task.si(order.id) for _ in range(2)), total_task.s()).apply_async(),
        lambda: Order.objects.get().price == 4,
    )


def test_a_later_link_can_still_beat_the_requests_commit(race, order):
    @transaction.atomic
    def pay():
        charge(order.id)
        chain(nothing.si(), bill_task.si(order.id)).delay()

    with pytest.raises(AssertionError, match=r"chains .*bill behind it"):
        race(pay, lambda: Receipt.objects.count() == 1)


@app.task
def nothing():
    pass
