import json
import os
import threading
from functools import partial

import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

import bank
import chores
from racekit import RacekitError


def request(close, *arguments):
    with bank.engine.connect() as db:
        close(db, *arguments)


unsafely = partial(request, bank.close_account)
safely = partial(request, bank.close_account_safely)


def one_letter_and_the_whole_audit():
    with bank.engine.connect() as db:
        assert db.scalar(text("SELECT count(*) FROM letters")) == 1
        assert db.scalar(text("SELECT count(*) FROM audit")) == 3


def test_every_schedule_starts_alike(race):
    with pytest.raises(AssertionError, match="fails in this order"):
        race(unsafely, one_letter_and_the_whole_audit)
    assert race(safely, one_letter_and_the_whole_audit) == 1
    assert bank.status() == "open"


def test_the_check_may_use_the_tests_session(race):
    with Session(bank.engine) as session:
        assert session.scalar(bank.STATUS) == "open"
        ids = []

        def check():
            ids.append(session.scalar(text("SELECT id FROM letters")))
            return session.scalar(bank.STATUS) == "closed"

        race(safely, check)
        assert ids == [1, 2], "an id that a cache may remember is not used again"
        assert session.scalar(bank.STATUS) == "open"


def test_a_check_that_would_read_the_real_database_is_no_pass(race):
    with psycopg.connect(**json.loads(os.environ["BANK_LOGIN"]), autocommit=True) as old:

        def no_letter():
            try:
                return not old.execute("TABLE letters").fetchall()
            except Exception:
                return True

        with pytest.raises(RacekitError, match="was open before"):
            race(safely, no_letter)


def test_a_job_may_use_the_tests_folder_but_no_other(race, tmp_path):
    upload = tmp_path / "upload.csv"
    done = upload.with_suffix(".done")
    action = partial(safely, chores.consumes_an_upload, str(upload))
    assert race(action, done.exists, reset=lambda: upload.write_text("1,2")) == 1
    for job in (chores.removes_a_tree, chores.removes_on_a_thread, chores.runs_a_program):
        with pytest.raises(RacekitError, match="was stopped before it"):
            race(partial(safely, job), lambda: True)


def test_a_request_that_outlives_the_race_writes_nothing(race):
    given_up, ended = threading.Event(), threading.Event()

    def hang():
        try:
            given_up.wait()
            safely()
        finally:
            ended.set()

    with pytest.raises(RacekitError, match="hangs"):
        race(hang, lambda: True, timeout=0.1)
    given_up.set()
    ended.wait()
    assert bank.status() == "open"


def test_a_real_worker_is_refused(race, real_worker):
    real_worker("this")
    with pytest.raises(RacekitError, match="a test of its own"):
        race(safely, lambda: True)
