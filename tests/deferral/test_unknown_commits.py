"""A COMMIT whose answer never comes is not a rollback."""

import json
import logging
import subprocess
import sys
from contextlib import closing, suppress

import dramatiq
import psycopg
import psycopg2
import pymysql
import pytest
from dramatiq.brokers.stub import StubBroker
from psycopg.conninfo import conninfo_to_dict

import racekit
from racekit import recorder
from racekit.probes import questions
from tests.deferral.wire import LOOPBACK, Wire

INCONCLUSIVE = 3
INSERT = "INSERT INTO t VALUES (1)"


@pytest.fixture
def wire(scratch):
    racekit.install()
    with scratch.connect() as connection:
        connection.execute("CREATE TABLE t (id int)")
    options = conninfo_to_dict(scratch.conninfo)
    with closing(Wire(options["host"], options["port"])) as wire:
        wire.options = options | {"host": LOOPBACK, "port": wire.port, "sslmode": "disable"}
        yield wire


@pytest.fixture(params=[psycopg, psycopg2], ids=lambda driver: driver.__name__)
def driver(request):
    return request.param


@pytest.mark.parametrize(("cut", "expected"), [("before", []), ("after", [1])])
def test_postgresql_says_what_became_of_it(wire, driver, caplog, cut, expected):
    calls = []
    with closing(driver.connect(**wire.options)) as db:
        db.cursor().execute(INSERT)
        racekit.after_commit(calls.append, 1)
        wire.cut = cut
        with pytest.raises(driver.DatabaseError):
            db.commit()
        assert (calls, caplog.messages) == (expected, [])


def test_if_nobody_can_say_the_job_goes_out_with_a_line(wire, driver, caplog, monkeypatch):
    monkeypatch.setattr(questions, "PATIENCE", 1)
    calls = []
    with closing(driver.connect(**wire.options)) as db:
        db.cursor().execute(INSERT)
        racekit.after_commit(calls.append, 1)
        wire.cut, wire.refuses = "before", True
        with pytest.raises(driver.DatabaseError):
            db.commit()
    assert calls == [1]
    assert "list.append goes out, though racekit could not learn" in caplog.text


def test_a_connection_that_died_before_the_commit_rolled_back(wire, driver, scratch):
    calls = []
    with closing(driver.connect(**wire.options)) as db, scratch.connect(autocommit=True) as admin:
        db.cursor().execute(INSERT)
        racekit.after_commit(calls.append, 1)
        admin.execute("SELECT pg_terminate_backend(%s, 60000)", [db.info.backend_pid])
        with pytest.raises(driver.OperationalError):
            db.commit()
    assert calls == []


def test_a_failure_after_the_commit_in_one_string(wire):
    calls = []
    with psycopg.connect(**wire.options) as db:
        db.execute(INSERT)
        racekit.after_commit(calls.append, 1)
        with pytest.raises(psycopg.DataError):
            db.execute("COMMIT; SELECT 1/0")
        assert calls == [1]


def test_mysql_cannot_say_so_the_job_goes_out(mariadb, caplog):
    racekit.install()
    calls = []
    with closing(Wire(mariadb["host"], mariadb["port"])) as wire:
        db = pymysql.connect(**mariadb | {"port": wire.port, "ssl_disabled": True})
        db.cursor().execute("CREATE TABLE t (id int)")
        db.cursor().execute(INSERT)
        racekit.after_commit(calls.append, 1)
        wire.cut = "after"
        with pytest.raises(pymysql.OperationalError):
            db.commit()
    assert calls == [1]
    assert "could not learn" in caplog.text


def test_the_recorder_does_not_call_it_a_phantom(wire, driver, caplog, tmp_path):
    job = dramatiq.actor(print, broker=StubBroker(middleware=[]))
    caplog.set_level(logging.INFO, "racekit")
    racekit.record()
    try:
        with closing(driver.connect(**wire.options)) as db, suppress(driver.DatabaseError):
            db.cursor().execute(INSERT)
            job.send()
            wire.cut = "after"
            db.commit()
    finally:
        recorder.stop()
    assert json.loads(caplog.messages[-1])["event"] == "outcome-unknown"
    (log := tmp_path / "app.log").write_text("\n".join(caplog.messages) + "\n")
    command = [sys.executable, "-m", "racekit", "analyze", log, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (json.loads(done.stdout)["findings"], done.returncode) == ([], INCONCLUSIVE)
