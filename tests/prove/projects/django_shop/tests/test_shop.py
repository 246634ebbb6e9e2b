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
