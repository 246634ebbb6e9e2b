from unittest import mock

import pytest
from django.test import TransactionTestCase

from shop.models import Order


@pytest.mark.parametrize(
    "job",
    [
        "fills_a_cache_first",
        "caches_the_row",
        "runs_once",
        "stays_in_memory",
        "has_unseen_effects",
        "reads_in_any_order",
        "rolls_dice",
        "acts_on_a_time",
        "locks_and_reports",
        "locks_and_ignores",
        "enqueues_another",
        "gets_or_creates",
        "deletes_on_commit",
    ],
)
def test_pay(db, client, job):
    order = Order.objects.create()
    Order.objects.filter(id=order.id).update(changed_at="1999-01-01 00:00Z")
    Order.objects.create()
    with mock.patch(f"shop.awkward_jobs.{job}.delay"):
        assert client.post(f"/pay/{order.id}/{job}").status_code == 200


def test_new_order(db, client):
    assert Order.objects.filter(id=9000).exists()
    with mock.patch("django_rq.enqueue"):
        assert client.post("/create").status_code == 200


class Flushing(TransactionTestCase):
    def test_commits(self):
        order = Order.objects.create()
        assert self.client.post(f"/pay/{order.id}/after_a_flush").status_code == 200


@pytest.mark.skip(reason="the proofs must not depend on the last test")
def test_last():
    raise AssertionError
