from django.test import Client, RequestFactory

from club import jobs, members, views


def test_celery_task():
    assert members.admit().id


def test_swallowed_exceptions():
    assert members.admit_whatever_happens()


def test_own_enqueue_function():
    jobs.spool.clear()
    members.admit_with_card()
    assert len(jobs.spool) == 1


def test_watched_mail():
    assert members.admit_on_credit() == 1


def test_request_factory_under_stated_setting():
    assert views.join(RequestFactory().post("/join/")).status_code == 201


def test_client_under_stated_setting():
    assert Client().post("/rejoin/").status_code == 201
