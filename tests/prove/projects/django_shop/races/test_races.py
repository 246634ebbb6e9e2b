import threading
from pathlib import Path
from unittest import mock

import psycopg
import pytest
from asgiref.sync import async_to_sync
from celery import Celery
from channels.layers import InMemoryChannelLayer
from django.core import mail
from django.db import connection, transaction

import racekit
from racekit.lab.exploration import explore
from racekit.lab.faults import FAULTS
from racekit.prove.app.experiment import AppExperiment
from racekit.prove.app.stage import open_stage
from racekit.prove.app.trial import Application
from racekit.rule.project import Project
from shop import jobs, services
from shop.models import Order, Receipt

SEND_TASK = jobs.app.send_task


@pytest.fixture
def order(transactional_db):
    return Order.objects.create()


def one_mail():
    assert len(mail.outbox) == 1


def one_mail_if_paid():
    assert len(mail.outbox) == Order.objects.filter(status="paid").count()


@transaction.atomic
def pay_safely(order):
    Order.objects.filter(id=order.id).update(status="paid")
    transaction.on_commit(lambda: jobs.silent_skip.delay(order.id))


def test_the_bug_fails_and_its_token_replays(race, order):
    def pay():
        services.pay(order, "silent_skip")

    with pytest.raises(AssertionError, match="fails in this order") as first:
        race(pay, one_mail)
    print(first.value)
    text = str(first.value)
    assert text.index("SELECT ... FROM shop_order") < text.index("COMMIT")
    with pytest.raises(AssertionError) as second:
        race(pay, one_mail, replay=first.value.token)
    assert str(second.value) == text
    assert Order.objects.get().status == "pending"


def test_other_queues(race, order):
    with pytest.raises(AssertionError, match="raises DoesNotExist"):
        race(services.create, one_mail)
    with pytest.raises(AssertionError, match="fails in this order"):
        race(lambda: services.reprice(order), lambda: Receipt.objects.get().price == 80)


def test_the_fix_survives_a_rollback(race, order):
    assert race(lambda: pay_safely(order), one_mail_if_paid, faults=["rollback"]) == 2


@pytest.mark.parametrize("fault", ["crash-after-commit", "broker-down", "worker-crash"])
def test_what_the_fix_leaves_open(race, order, fault):
    with pytest.raises(AssertionError, match=r"process dies|refuses"):
        race(lambda: pay_safely(order), one_mail_if_paid, faults=[fault])


def pay_unsafely(order):
    services.pay(order, "silent_skip")


@pytest.mark.parametrize(
    ("pay", "check", "fault", "kinds"),
    [
        (pay_unsafely, one_mail, "rollback", ["phantom"]),
        (pay_safely, one_mail_if_paid, "rollback", []),
        (pay_safely, one_mail_if_paid, "crash-after-commit", ["lost"]),
        (pay_safely, one_mail_if_paid, "broker-down", ["lost"]),
        (pay_safely, one_mail_if_paid, "worker-crash", ["duplicate"]),
    ],
)
def test_a_failure_is_named_from_the_order_of_events(race, order, pay, check, fault, kinds):
    application = Application(lambda: pay(order), check)
    with open_stage() as stage:
        experiment = AppExperiment(application, stage, Project(Path.cwd()), 30)
        experiment.rehearse()
        outcome = explore(experiment.new_trial, FAULTS[fault], 100, progress=lambda trial: None)
        assert outcome.anomalies == kinds


@pytest.mark.parametrize(
    ("pay", "token", "culprit"),
    [
        (pay_unsafely, "1.app.none.rc.a1b2a1.230509", "SELECT ... FROM shop_order"),
        (pay_safely, "1.app.crash-after-commit@request_1.rc.a1.9a5777", "its process dies"),
        (pay_safely, "1.app.broker-down@broker_1.rc.a1.9a5777", "the broker refuses"),
        (pay_safely, "1.app.worker-crash@request_1_2.rc.a1b2c2.3e4e87", "silent_skip 2 +starts"),
        (pay_unsafely, "1.app.rollback@request_1.rc.a3b2.0ebe9a", "enqueues"),
    ],
)
def test_a_token_of_the_first_release_still_replays(race, order, pay, token, culprit):
    with pytest.raises(AssertionError, match=f">> .*{culprit}") as found:
        race(lambda: pay(order), one_mail, replay=token)
    assert found.value.token == token


def test_a_method_that_was_bound_at_import_is_seen(race, order):
    @transaction.atomic
    def pay():
        Order.objects.filter(id=order.id).update(status="paid")
        SEND_TASK(jobs.silent_skip.name, [order.id])

    with pytest.raises(AssertionError, match="fails in this order"):
        race(pay, one_mail)


def test_one_that_cannot_be_bound_again_is_no_pass(race, order):
    hidden = [type(jobs.app).send_task.__wrapped__.__get__(jobs.app)]
    with pytest.raises(racekit.RacekitError, match=r"Celery.send_task was stored.*--racekit"):
        race(lambda: pay_safely(order), one_mail)
    hidden.clear()


def test_a_job_that_waits_for_the_lock_is_safe(race, order):
    assert race(lambda: services.pay(order, "locks"), one_mail) > 1


@pytest.mark.parametrize("eager", [False, True])
def test_a_deferring_client_is_safe(race, order, monkeypatch, eager):
    monkeypatch.setitem(jobs.app.conf, "task_always_eager", eager)
    monkeypatch.setattr(jobs.app.Task, "apply_async", None)
    monkeypatch.setattr(jobs.app, "send_task", jobs.app.send_task)
    racekit.defer_enqueues(jobs.app)
    assert race(lambda: services.pay(order, "silent_skip"), one_mail) == 1


@jobs.app.task
def reads_behind_djangos_back():
    with psycopg.connect(**connection.get_connection_params()) as db:
        if db.execute("SELECT status FROM shop_order").fetchone() == ("paid",):
            mail.send_mail("Receipt", "", None, ["a@example.com"])


def test_a_job_whose_reads_are_unseen_still_runs_before_the_commit(race, order):
    @transaction.atomic
    def pay():
        Order.objects.filter(id=order.id).update(status="paid")
        reads_behind_djangos_back.delay()

    with pytest.raises(AssertionError, match="fails in this order"):
        race(pay, one_mail)


def test_an_enqueue_on_another_thread_is_no_pass(race, order):
    def pay():
        pay_safely(order)
        thread = threading.Thread(target=jobs.silent_skip.delay, args=[order.id])
        thread.start()
        thread.join()

    with pytest.raises(racekit.RacekitError, match="a thread that racekit cannot steer"):
        race(pay, one_mail)


def test_a_message_is_no_step_and_no_pass(race, order):
    def announce():
        async_to_sync(InMemoryChannelLayer().group_send)("orders", {"type": "paid"})

    assert race(lambda: (announce(), pay_safely(order)), one_mail) == 1
    with pytest.raises(AssertionError, match="sends orders, whose consumer is not run"):
        race(lambda: (announce(), pay_unsafely(order)), one_mail)
    with pytest.raises(racekit.RacekitError, match="only sent a message, orders,"):
        race(announce, lambda: None)


def test_no_job_is_no_pass(race, order):
    with pytest.raises(racekit.RacekitError, match="enqueued no job"):
        race(order.save, lambda: None)


def test_a_wrapper_is_refused(race, db):
    with pytest.raises(racekit.RacekitError, match="transactional_db"):
        race(services.create, one_mail)


def test_bad_arguments_are_named(race, order):
    def never_runs():
        yield

    good = {"action": lambda: pay_safely(order), "check": one_mail}
    names = ("action", "check", "reset", "faults", "max_schedules", "timeout")
    others = [("replay", 3), ("check", never_runs), ("timeout", 0), ("max_schedules", 0)]
    for name, value in [*((name, None) for name in names), *others]:
        with pytest.raises(racekit.RacekitError, match=f"as {name},"):
            race(**good | {name: value})


def test_a_pytest_failure_gets_the_timeline(race, order):
    with pytest.raises(AssertionError, match="fails in this order"):
        race(lambda: services.pay(order, "silent_skip"), lambda: mail.outbox or pytest.fail("none"))


def test_an_async_reset_is_awaited(race, order):
    resets = []

    async def reset():
        resets.append(True)

    race(lambda: pay_safely(order), one_mail, reset=reset)
    assert resets


def test_a_mock_that_runs_the_job_is_refused(race, order):
    # An earlier test has made the shop's own app defer its jobs.
    @Celery(set_as_current=False).task(name="inline", shared=False, lazy=False)
    def job():
        pass

    with (
        mock.patch.object(job, "delay", side_effect=job),
        pytest.raises(racekit.RacekitError, match="inline runs inside its enqueue call"),
    ):
        race(lambda: job.delay(), one_mail)
