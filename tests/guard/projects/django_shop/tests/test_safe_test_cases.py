from django.db import transaction
from django.test import TestCase, TransactionTestCase

from shop import orders, tasks
from shop.models import Order


class Wrapped(TestCase):
    databases = frozenset({"default", "ledger"})

    @classmethod
    def setUpTestData(cls):
        cls.order = Order.objects.create()
        Order.objects.using("ledger").create()
        orders.remind(cls.order.pk)

    def setUp(self):
        self.other = Order.objects.create()

    def test_test_case_with_class_data(self):
        self.assertTrue(tasks.send_receipt.delay(self.order.pk).id)

    def test_callbacks_run_by_an_inner_capture(self):
        with self.captureOnCommitCallbacks() as outer, self.captureOnCommitCallbacks(execute=True):
            transaction.on_commit(lambda: None)
        self.assertEqual(len(outer), 1)

    def test_captured_callbacks(self):
        with self.captureOnCommitCallbacks(execute=True) as callbacks:
            orders.place_with_hook()
        self.assertEqual(len(callbacks), 1)


class Committed(TransactionTestCase):
    available_apps = ("shop",)

    def test_transaction_test_case(self):
        self.assertTrue(orders.place_and_track_job().job_id)
