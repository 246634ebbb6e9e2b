from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from django_tasks_db.models import DBTaskResult
from huey.contrib.djhuey import HUEY
from procrastinate.contrib.django.models import ProcrastinateJob

from shop import orders, tasks, views
from shop.models import Order

pytestmark = pytest.mark.usefixtures("database")


def test_fixture_wrote_the_row(queued, order):
    orders.remind(order.pk)
    assert queued() == ["send_receipt"]


def test_row_written_on_second_alias(queued):
    orders.remind(Order.objects.using("ledger").create().pk)
    assert queued() == ["send_receipt"]


def test_after_outermost_block(queued):
    orders.place_then_enqueue()
    assert queued() == ["send_receipt"]


def test_transaction_only_reads(queued, order):
    orders.remind_under_lock(order.pk)
    assert queued() == ["send_receipt"]


def test_update_matches_no_row(queued, order):
    orders.remind_after_updating_nothing(order.pk)
    assert queued() == ["send_receipt"]


def test_allowed_by_configuration(queued):
    orders.flag_fraud()
    assert queued() == ["alert_security"]


def test_allowed_by_context_manager(queued):
    orders.place_with_early_label()
    assert queued() == ["print_label"]


def test_on_commit(queued, run_callbacks):
    with run_callbacks():
        orders.place_with_hook()
    assert queued() == ["send_receipt"]


def test_on_commit_for_second_alias(queued, run_callbacks):
    with run_callbacks("ledger"):
        orders.place_in_ledger_with_hook()
    assert queued() == ["send_receipt"]


def test_on_commit_in_loop_binding_each_id(queued, run_callbacks):
    with run_callbacks():
        orders.place_several_with_hooks()
    assert queued() == ["send_receipt", "send_receipt"]


def test_delay_on_commit(queued, run_callbacks):
    with run_callbacks():
        orders.place_with_survey()
    assert queued() == ["send_survey"]


@pytest.mark.racekit_allow(reason="Samples are never read back", job="shop.tasks.print_label")
def test_allowed_by_marker(queued):
    orders.place_sample()
    assert queued() == ["print_label"]


def test_on_commit_mocked_to_call_at_once(queued):
    with mock.patch("django.db.transaction.on_commit", side_effect=lambda function: function()):
        orders.place_with_hook()
    assert queued() == ["send_receipt"]


def test_on_commit_monkeypatched_to_call_at_once(queued, monkeypatch):
    monkeypatch.setattr("django.db.transaction.on_commit", lambda function: function())
    orders.place_with_hook()
    assert queued() == ["send_receipt"]


def test_mocked_delay_on_commit():
    with mock.patch("shop.tasks.send_survey") as task:
        orders.place_with_survey()
    task.delay_on_commit.assert_called_once()


def test_huey_on_commit_task(redis, run_callbacks):
    with run_callbacks():
        orders.index_on_commit()
    assert HUEY.pending_count() == 1


def test_on_commit_under_atomic_requests(client, atomic_requests, queued, run_callbacks):
    with run_callbacks():
        assert client.post("/subscribe/").status_code == 201
    assert queued() == ["send_receipt"]


def test_request_factory_with_on_commit(rf, atomic_requests, queued, run_callbacks):
    with run_callbacks():
        views.renew(rf.post("/renew/"))
    assert queued() == ["send_receipt"]


def test_view_exempt_from_atomic_requests(client, rf, atomic_requests, queued):
    client.post("/donate/")
    views.donate(rf.post("/donate/"))
    assert queued() == ["send_receipt", "send_receipt"]


def test_view_without_atomic_requests(client, rf, queued):
    client.post("/buy/")
    views.reorder(rf.post("/reorder/"))
    assert queued() == ["send_receipt", "send_receipt"]


def test_later_write_stores_only_the_job_id():
    assert orders.place_and_track_job().job_id


def test_transaction_of_another_thread(queued):
    with ThreadPoolExecutor(1) as pool:
        orders.place_slowly(while_open=lambda: pool.submit(orders.remind, 1).result())
    assert queued() == ["send_receipt"]


def test_django_tasks_table_on_same_alias():
    assert DBTaskResult.objects.get(pk=orders.archive_with_order().id)


def test_procrastinate_on_same_alias():
    assert ProcrastinateJob.objects.get(pk=orders.bill_with_order())


def test_mocked_procrastinate_on_same_alias():
    with mock.patch("shop.jobs.bill_order.defer") as defer:
        orders.bill_with_order()
    defer.assert_called_once()


def test_direct_call_of_the_task(queued):
    assert orders.place_running_the_body()
    assert queued() == []


def test_task_apply(queued):
    assert orders.place_applying_the_task()
    assert queued() == []


def test_direct_call_of_a_mocked_task():
    with mock.patch("shop.tasks.send_receipt") as task:
        orders.place_running_the_body()
    task.assert_called_once()


def test_only_the_eager_job_writes(order, eager):
    assert orders.invoice_under_lock(order.pk).successful()


def test_eager_job_enqueues_after_its_transaction(order, eager):
    assert tasks.fulfil_then_label.delay(order.pk).successful()


def test_mock_that_is_no_job():
    with mock.patch("shop.orders.courier") as courier:
        orders.postpone_delivery()
    courier.delay.assert_called_once_with(2)


def test_mocked_methods_that_are_no_job(mocker):
    send = mocker.patch.object(orders.Courier, "send")
    mocker.patch.object(orders.courier, "delay")
    orders.postpone_delivery()
    send.assert_called_once()
