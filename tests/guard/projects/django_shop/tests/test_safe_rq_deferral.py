from unittest import mock

import django_rq

from shop import orders


def test_django_rq_defers_to_the_commit(database, redis, run_callbacks):
    with run_callbacks():
        orders.export_on_commit()
    assert django_rq.get_queue().count == 1


def test_mocked_django_rq_would_have_deferred(database):
    with mock.patch("django_rq.enqueue") as enqueue:
        orders.export_on_commit()
    enqueue.assert_called_once()
