from contextlib import suppress
from unittest import mock

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from yard import flows, jobs, sessions
from yard.models import Crate, Label

wrapped = pytest.mark.django_db(databases=["default", "ledger"])
committed = pytest.mark.django_db(databases=["default", "ledger"], transaction=True)


@committed
@pytest.mark.parametrize("robust", ["fragile", "robust"])
def test_earlier_callback_fails(robust):
    with mock.patch.object(flows, "refresh_page", side_effect=OSError), suppress(OSError):
        flows.receive(robust=robust == "robust")


@wrapped
def test_earlier_callback_could_fail():
    flows.receive(robust=False)


@wrapped
def test_fix_under_a_wrapper():
    with mock.patch.object(jobs.weigh, "delay") as delay:
        flows.receive_deferred(jobs.weigh)
    delay.assert_not_called()


@pytest.mark.parametrize(
    "how", [pytest.param("wrapped", marks=wrapped), pytest.param("committed", marks=committed)]
)
def test_replica(how):
    flows.receive_deferred(jobs.weigh_from_replica)


@committed
def test_dropped_by_another_alias():
    flows.receive_beside_a_failure(crate_in="ledger", audit_in="default", wait_for="default")


@committed
@pytest.mark.parametrize(("own", "other"), [("ledger", "default"), ("default", "ledger")])
def test_waits_for_its_own_alias(own, other):
    flows.receive_beside_a_failure(crate_in=own, audit_in=other, wait_for=own)


@committed
def test_dropped_with_its_own_row():
    flows.fail_to_receive_beside_an_audit()


@committed
def test_waits_for_the_alias_of_another_row():
    flows.receive_in_ledger_waiting_for_an_audit()


@wrapped
@pytest.mark.parametrize("job", ["weigh_by_own_id", "log_own_id"])
def test_stores_the_id(job):
    Crate.objects.create()
    flows.note_task_id(getattr(jobs, job))


@wrapped
def test_finds_the_row_by_the_id():
    Crate.objects.create(task_id="the task of this crate")
    flows.rename_by_task_id()


@wrapped
@pytest.mark.parametrize("job", ["elsewhere.weigh", "yard.jobs.weigh"])
def test_adds_a_row_with_the_id(job):
    flows.add_row_with_task_id(job)


@wrapped
@pytest.mark.parametrize("function", ["emit", "store"])
def test_named_function(function):
    flows.announce(getattr(flows, function))


@wrapped
def test_named_function_with_its_own_block():
    flows.emit_in_own_block("crates")


@committed
@pytest.mark.parametrize("later", ["kept", "cleared"])
def test_home_made_deferral(later):
    flows.import_crates(["broken", "whole"], clearing=later == "cleared")


@committed
def test_retry_after_a_rollback():
    flows.retry_after_a_rollback()


@committed
def test_row_made_anew():
    flows.dry_run_then_receive()


@wrapped
def test_fix_behind_a_mock():
    with mock.patch.object(jobs.weigh_after_commit, "delay"):
        flows.receive_with_a_deferring_task()


@wrapped
def test_signal_sent_by_save():
    Label().save()


@pytest.fixture
def session():
    engine = create_engine("sqlite://")
    sessions.Base.metadata.create_all(engine)
    with Session(engine) as opened:
        yield opened
    engine.dispose()


@pytest.fixture
def shipped(session):
    sessions.commit_then_send(session).state = "shipped"
    session.commit()


def test_fixture_writes_later(shipped):
    pass


def test_home_made_deferral_of_a_generated_key(session):
    sessions.load_with_a_list_that_no_rollback_clears(session)
