"""What the mill does, before its fixes are pasted and after."""

from contextlib import suppress
from functools import partial
from unittest import mock

import pytest
from django.db.models.signals import post_save
from sqlalchemy.orm import Session

import racekit
from mill import on_django, on_sqlalchemy
from mill.jobs import grind, received
from mill.models import Sack

racekit.install()
pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def no_jobs_yet():
    received.clear()


def broker_down():
    return mock.patch.object(grind, "delay", side_effect=OSError("down"))


def jobs():
    return [(what, fine) for what, fine, _ in received]


def test_plain():
    pk = on_django.plain()
    assert jobs() == [(pk, True)]


def test_in_batches():
    on_django.in_batches()
    assert jobs() == [([1], False), ([2], False)]


def test_logs_errors(caplog):
    with broker_down() as delay:
        on_django.logs_errors()
    assert delay.call_args_list == [mock.call("rye"), mock.call("oats")]
    assert caplog.messages == ["rye: down", "oats: down"]


def test_ignores_errors():
    with broker_down() as delay:
        on_django.ignores_errors()
    delay.assert_called_once_with(Sack.objects.get().pk)


@pytest.mark.parametrize("function", [on_django.answers_errors, on_django.catches_outside])
def test_answers(function):
    assert function() == "now"
    with broker_down():
        assert function() == "later"


def test_keeps_the_id():
    on_django.keeps_the_id()
    sack = Sack.objects.get()
    assert received == [(sack.pk, True, sack.note)]


def test_through_a_helper():
    on_django.through_a_helper()
    assert len(received) == 1
    assert on_django.helpers.ticket_for(1) == received[-1][2]


def test_called_not_passed():
    with suppress(TypeError):
        on_django.called_not_passed()
    assert len(received) == 1


def test_what_has_no_rewrite():
    on_django.writes_about_errors()
    on_django.waits()
    on_django.through_a_busy_helper()
    with pytest.raises(ValueError):
        on_django.reports_a_failure()
    assert len(received) == 4


def test_a_hook_that_is_not_the_mills_own():
    with mock.patch.object(grind, "delay") as delay:
        hook = partial(delay, "saved")
        post_save.connect(hook, sender=Sack)
        try:
            on_django.saves_with_a_hook()
        finally:
            post_save.disconnect(hook, sender=Sack)
    delay.assert_called_once()


def test_sessions():
    with Session(on_sqlalchemy.engine) as session:
        on_sqlalchemy.commits(session)
    on_sqlalchemy.in_a_block()
    with Session(on_sqlalchemy.engine) as session:
        on_sqlalchemy.commits_for_another(session)
    assert jobs() == [(1, False), (1, True), (2, False)]


def test_writes_in_the_argument():
    on_sqlalchemy.writes_in_the_argument()
    assert jobs() == [(1, False)]


@pytest.mark.django_db(transaction=False)
def test_under_a_wrapper(django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        pk = on_django.plain()
    assert jobs() == [(pk, True)]
