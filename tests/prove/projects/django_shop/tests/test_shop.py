from unittest import mock

import pytest
from django.core import mail
from django.test import TestCase

from shop import services
from shop.models import Order


class Checkout(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.order = Order.objects.create()

    def test_receipt(self):
        services.pay(self.order, "silent_skip")
        assert len(mail.outbox) == 1

    def test_in_parts(self):
        with self.subTest("it fails in the rerun, which takes its job away"):
            services.pay(self.order, "in_a_subtest")
            assert len(mail.outbox) == 1


unused = [Order()]


def test_cannot_be_run_again(db):
    services.pay(unused.pop(), "by_its_second_test")


def test_can_be_run_again(db):
    services.pay(Order.objects.create(), "by_its_second_test")


def test_enqueue_first(db):
    services.enqueue_first()


def test_rq(db):
    services.create_for_rq()


def test_immediate_backend(db, settings):
    settings.TASKS = {"default": {"BACKEND": "django_tasks.backends.immediate.ImmediateBackend"}}
    services.create_for_django_tasks()
    assert len(mail.outbox) == 1


def test_create(db):
    services.create()


def test_reprice(db):
    services.reprice(Order.objects.create())


@pytest.mark.parametrize(
    "job", ["same_effect", "carries_its_data", "reads_only_a_timestamp", "locks", "calls_out"]
)
def test_mocked(db, job):
    with mock.patch(f"shop.jobs.{job}"):
        services.pay(Order.objects.create(), job)
