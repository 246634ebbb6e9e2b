from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock
from uuid import uuid4

import django_rq
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib import admin
from django.db import connections
from django_tasks_db.models import DBTaskResult
from huey.contrib.djhuey import HUEY
from procrastinate.contrib.django.models import ProcrastinateJob

from shop import checkout, customers, tasks, views
from shop.models import Invoice, Tag

pytestmark = pytest.mark.usefixtures("database")


def test_atomic_block(queued):
    checkout.place_order()
    assert queued() == ["send_receipt"]


def test_atomic_decorator_far_above(queued):
    checkout.import_order()
    assert queued() == ["send_receipt"]


def test_atomic_on_second_alias(queued):
    checkout.place_in_ledger()
    assert queued() == ["send_receipt"]


def test_after_inner_block(queued):
    checkout.place_after_inner_block()
    assert queued() == ["send_receipt"]


def test_write_follows_enqueue(queued, order):
    checkout.enqueue_then_pay(order)
    assert queued() == ["send_receipt"]


def test_savepoint_rollback(queued):
    checkout.place_order_with_declined_extra()
    assert queued() == ["send_receipt"]


def test_countdown(queued):
    checkout.place_with_countdown()
    assert queued() == ["send_receipt"]


def test_eta(queued):
    checkout.place_with_eta()
    assert queued() == ["send_receipt"]


def test_group(queued):
    checkout.place_with_group()
    assert queued() == ["send_receipt", "print_label"]


def test_chain(queued):
    checkout.place_with_chain()
    assert queued() == ["send_receipt"]


def test_chord(queued):
    checkout.place_with_chord()
    assert queued() == ["send_receipt", "print_label"]


def test_send_task(queued):
    checkout.place_by_task_name()
    assert queued() == ["reserve"]


def test_eager_task(queued, eager):
    checkout.place_order()
    assert queued() == []


def test_eager_group(queued, eager):
    checkout.place_with_group()
    assert queued() == []


def test_eager_chain(queued, eager):
    checkout.place_with_chain()
    assert queued() == []


def test_eager_chord(queued, eager):
    checkout.place_with_chord()
    assert queued() == []


def test_eager_send_task(queued, eager):
    checkout.place_by_task_name()
    assert queued() == ["reserve"]


def test_swallowed_exceptions(queued):
    checkout.place_swallowing_errors()
    assert queued() == ["send_receipt"]


def test_async_to_sync_and_back(queued):
    checkout.place_through_async_code()
    assert queued() == ["send_receipt"]


def test_to_thread_below_atomic(queued):
    checkout.place_from_event_loop()
    assert queued() == ["print_label"]


def test_receiver_of_get_or_create(queued):
    customers.find_or_register(uuid4().hex)
    assert queued() == ["sync_customer"]


def test_receiver_of_update_or_create(queued, customer):
    customers.rename(customer, "Grace")
    assert queued() == ["sync_customer"]


def test_receiver_of_delete(queued, customer):
    customers.forget(customer)
    assert queued() == ["sync_customer"]


def test_receiver_of_many_to_many(queued, customer):
    customers.label(customer, Tag.objects.create())
    assert queued() == ["sync_customer"]


def test_rollback(queued):
    with pytest.raises(checkout.PaymentDeclined):
        checkout.place_declined_order()
    assert queued() == ["send_receipt"]


def test_callback_called_not_passed(queued):
    # Django refuses the result as a callback, but the job has gone by then.
    with suppress(TypeError):
        checkout.place_calling_the_callback()
    assert queued() == ["send_receipt"]


def test_on_commit_for_wrong_alias(queued, run_callbacks):
    with run_callbacks():
        checkout.place_in_ledger_with_default_hook()
    assert queued() == ["send_receipt"]


def test_atomic_requests(client, atomic_requests, queued):
    assert client.post("/buy/").status_code == 201
    assert queued() == ["send_receipt"]


def test_view_through_request_factory(rf, atomic_requests):
    assert views.reorder(rf.post("/reorder/")).status_code == 201


def test_admin_view(client, django_user_model):
    client.force_login(django_user_model.objects.create_superuser(uuid4().hex))
    assert client.post("/admin/shop/order/add/", {"status": "new"}).status_code == 302


def test_admin_save_hook_called_directly(rf, queued):
    admin.site._registry[Invoice].save_model(rf.post("/"), Invoice(), None, False)
    assert queued() == ["send_receipt"]


def test_admin_delete_hook_called_directly(rf, queued):
    admin.site._registry[Invoice].delete_model(rf.post("/"), Invoice.objects.create())
    assert queued() == ["send_receipt"]


def test_eager_job_enqueues_in_its_transaction(order, eager):
    assert tasks.fulfil.delay(order.pk).successful()


def test_transaction_on_another_thread(queued):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(checkout.place_in_worker_thread).result()
        pool.submit(connections.close_all)
    assert queued() == ["send_receipt"]


def test_transaction_under_sync_to_async(queued):
    async def place():
        await sync_to_async(checkout.place_in_worker_thread)()

    async_to_sync(place)()
    assert queued() == ["send_receipt"]


def test_mocked_delay():
    with mock.patch("shop.tasks.send_receipt.delay") as delay:
        checkout.place_order()
    delay.assert_called_once()


@mock.patch.object(tasks.send_receipt, "apply_async")
def test_mocked_apply_async(apply_async):
    checkout.place_order()
    apply_async.assert_called_once()


def test_mocked_whole_task():
    with mock.patch("shop.checkout.send_receipt") as task:
        checkout.place_order()
    task.delay.assert_called_once()


def test_mocked_with_autospec():
    with mock.patch("celery.app.task.Task.apply_async", autospec=True) as apply_async:
        checkout.place_order()
    apply_async.assert_called_once()


def test_mocked_by_pytest_mock(mocker):
    delay = mocker.patch("shop.checkout.send_receipt.delay")
    checkout.place_order()
    delay.assert_called_once()


def test_spied_on_by_pytest_mock(mocker, queued):
    delay = mocker.spy(tasks.send_receipt, "delay")
    checkout.place_order()
    delay.assert_called_once()
    assert queued() == ["send_receipt"]


def test_monkeypatched_with_function(monkeypatch):
    calls = []
    monkeypatch.setattr(tasks.send_receipt, "delay", lambda pk: calls.append(pk))
    checkout.place_order()
    assert len(calls) == 1


def test_monkeypatched_with_mock(monkeypatch):
    task = mock.Mock()
    monkeypatch.setattr("shop.checkout.send_receipt", task)
    checkout.place_order()
    task.delay.assert_called_once()


def test_mocked_send_task():
    with mock.patch.object(tasks.app, "send_task") as send_task:
        checkout.place_by_task_name()
    send_task.assert_called_once()


def test_mocked_huey_task():
    with mock.patch("shop.jobs.index_order") as task:
        checkout.index_at_once()
    task.assert_called_once()


def test_django_rq_without_deferral(redis):
    checkout.export_at_once()
    assert django_rq.get_queue().count == 1


def test_django_rq_scheduled(redis):
    checkout.export_later()
    assert django_rq.get_queue().scheduled_job_registry.count == 1


def test_django_rq_on_second_alias(redis, run_callbacks):
    with run_callbacks():
        checkout.export_from_ledger()
    assert django_rq.get_queue().count == 1


def test_huey(redis):
    checkout.index_at_once()
    assert HUEY.pending_count() == 1


def test_django_tasks_immediate(caplog):
    with caplog.at_level("INFO"):
        checkout.score_at_once()
    assert "state=SUCCESSFUL" in caplog.text


def test_django_tasks_table_on_other_alias():
    before = DBTaskResult.objects.count()
    checkout.archive_from_ledger()
    assert DBTaskResult.objects.count() == before + 1


def test_procrastinate_on_other_alias():
    before = ProcrastinateJob.objects.count()
    checkout.bill_from_ledger()
    assert ProcrastinateJob.objects.count() == before + 1
