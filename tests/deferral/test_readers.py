"""A transaction that only read holds a job for a while, and never costs it."""

import logging
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import celery
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import racekit
from racekit import after_commit
from racekit.deferral import holding
from tests.deferral.wire import LOOPBACK, Wire

INSERT = "INSERT INTO t VALUES (1)"


@pytest.fixture
def db(scratch):
    racekit.install()
    with scratch.connect() as connection:
        connection.execute("CREATE TABLE t (id int PRIMARY KEY, note text)")
        connection.execute(f"CREATE FUNCTION put() RETURNS void AS '{INSERT}' LANGUAGE sql")
        connection.execute("CREATE SEQUENCE numbers")
        connection.execute("INSERT INTO t VALUES (0, 'same')")
        connection.commit()
        yield connection


@pytest.fixture
def reader(db, scratch):
    connection = scratch.connect()
    connection.execute("SELECT 1")
    yield connection
    connection.close()


@pytest.fixture
def calls():
    return []


def test_the_commit_of_the_write_releases_it(db, reader, calls):
    db.execute(INSERT)
    after_commit(calls.append, 1)
    db.commit()
    assert calls == [1]
    assert not holding._held


def test_a_reader_that_goes_on_to_write_still_holds_it(db, reader, calls):
    db.execute(INSERT)
    after_commit(calls.append, 1)
    reader.execute("INSERT INTO t VALUES (2)")
    db.commit()
    assert calls == []
    reader.commit()
    assert calls == [1]


def test_a_released_callback_is_not_deferred_again(db, reader, calls):
    enqueue = racekit.defer_enqueues(lambda name: calls.append(name))
    db.execute(INSERT)
    after_commit(enqueue, "receipt")
    db.commit()
    assert calls == ["receipt"]


@pytest.mark.parametrize(
    ("sql", "wrote"),
    [
        ("SELECT put()", True),
        ("SELECT id FROM t WHERE put() IS NULL LIMIT 1", True),
        (f"DO 'BEGIN {INSERT}; END'", True),
        ("DO 'BEGIN END'", False),
        ("SELECT nextval('numbers')", False),
        ("SELECT md5(note) FROM t FOR UPDATE", False),
        ("WITH none AS (DELETE FROM t WHERE false) SELECT 1", False),
    ],
)
@pytest.mark.parametrize("then_fails", [False, True])
def test_the_server_says_whether_a_statement_wrote(db, calls, caplog, sql, wrote, then_fails):
    db.execute(sql)
    after_commit(calls.append, 1)
    with suppress(psycopg.Error):
        db.execute("SELECT 1/0" if then_fails else "SELECT 1")
    db.rollback()
    assert (calls, caplog.messages) == ([] if wrote else [1], [])


def test_a_transaction_that_can_no_longer_answer_loses_nothing(db, calls, caplog):
    db.execute("SELECT put()")
    with suppress(psycopg.Error):
        db.execute("SELECT 1/0")
    after_commit(calls.append, 1)
    db.rollback()
    assert calls == [1]
    assert "could not learn" in caplog.text


def test_the_server_is_asked_only_while_a_callback_waits(db, scratch):
    options = conninfo_to_dict(scratch.conninfo)
    wire = Wire(options["host"], options["port"])
    options |= {"host": LOOPBACK, "port": wire.port, "sslmode": "disable"}

    def questions_for(sql, *, waiting):
        wire.sent.clear()
        connection.execute(sql)
        if waiting:
            after_commit(len, "")
        connection.rollback()
        return sum(b"racekit;" in packet for packet in wire.sent)

    with psycopg.connect(**options) as connection:
        assert questions_for("SELECT put()", waiting=False) == 0
        assert questions_for("SELECT count(*) FROM t", waiting=True) == 0
        assert questions_for(INSERT, waiting=True) == 0
        assert questions_for("SELECT put()", waiting=True) == 1
    wire.close()


def test_a_refused_question_does_not_abort_the_transaction(db, calls, monkeypatch):
    monkeypatch.setattr("racekit.probes.questions._LEVELS_THAT_WROTE", "no_such_function()")
    db.execute("SELECT put()")
    after_commit(calls.append, 1)
    db.commit()
    assert (calls, db.execute("SELECT count(*) FROM t").fetchone()) == ([1], (2,))


def test_the_end_of_a_job_releases_it(reader, calls):
    with celery.Celery(set_as_current=False) as app:
        app.conf.update(task_always_eager=True, broker_url="memory://")

        @app.task(shared=False)
        def job():
            after_commit(calls.append, "callback")
            calls.append("body")

        job.delay()
    assert calls == ["body", "callback"]


def test_a_daemons_forgotten_reader_lets_go(reader, calls, caplog, monkeypatch):
    after_commit(calls.append, 1)
    monkeypatch.setattr(holding, "FORGOTTEN_AFTER", 0)
    monkeypatch.setattr(holding, "_next_sweep", 0)
    with caplog.at_level(logging.WARNING):
        after_commit(calls.append, 2)
    assert calls == [1]
    assert "only read" in caplog.text


@pytest.mark.parametrize(("note", "sent"), [("same", True), ("changed", False)])
def test_a_sessions_unflushed_change_counts_only_if_it_changes_something(
    db, scratch, calls, note, sent
):
    class Base(DeclarativeBase):
        pass

    class Row(Base):
        __tablename__ = "t"
        id: Mapped[int] = mapped_column(primary_key=True)
        note: Mapped[str]

    engine = create_engine("postgresql+psycopg://", connect_args=conninfo_to_dict(scratch.conninfo))
    with Session(engine) as session:
        row = session.get(Row, 0)
        row.note = note
        after_commit(calls.append, 1)
    engine.dispose()
    assert bool(calls) is sent


@pytest.mark.parametrize(
    ("case", "printed"),
    [
        ("process_ends", ["last line", "job"]),
        ("process_ends_with_a_write_open", ["last line"]),
        ("multiprocessing_child_ends", ["job", "joined"]),
        ("fork", ["child's job", "parent's job"]),
    ],
)
def test_processes(db, scratch, case, printed):
    script = Path(__file__).parent / "scripts" / "processes.py"
    command = [sys.executable, script, case, scratch.conninfo]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout.splitlines(), done.returncode) == (printed, 0), done.stderr
