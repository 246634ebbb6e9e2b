"""Shapes that the suites of real applications showed, each reduced to a small project."""

import json
import os
import subprocess
import sys
from textwrap import dedent

import pytest

LIBRARY = """
from celery import Celery
from sqlalchemy import Column, Integer, String, create_engine, text
from sqlalchemy.orm import DeclarativeBase, Session

app = Celery(broker="memory://")
engine = create_engine("sqlite://")

class Base(DeclarativeBase):
    pass

class Book(Base):
    __tablename__ = "books_book"
    id = Column(Integer, primary_key=True)
    title = Column(String)

class Shelf(Base):
    __tablename__ = "books_shelf"
    id = Column(Integer, primary_key=True)
    title = Column(String)

Base.metadata.create_all(engine)
with Session(engine) as first, first.begin():
    first.add_all([Book(id=1), Shelf(id=1)])

@app.task(name="index")
def index(book_id):
    pass

def retitle(session, table):
    session.execute(text(f"UPDATE {table} SET title = 'new' WHERE id = :id"), {"id": 1})
"""
TEST_IMPORTS = """
from unittest import mock
import pytest
from sqlalchemy import event
from library import *
"""


@pytest.fixture
def guarded(tmp_path):
    def run(application, tests, watch=()):
        (tmp_path / "pyproject.toml").write_text(
            f"[tool.pytest.ini_options]\npythonpath = ['.']\n[tool.racekit]\nwatch = {[*watch]}\n"
        )
        (tmp_path / "library.py").write_text(LIBRARY + dedent(application))
        (tmp_path / "test_library.py").write_text(TEST_IMPORTS + dedent(tests))
        command = [sys.executable, "-m", "pytest", "--racekit", "--racekit-mode", "report"]
        foreign = ("PYTEST_", "DJANGO_", "CELERY_")
        done = subprocess.run(
            [*command, "--racekit-json", "report.json"],
            cwd=tmp_path,
            env={name: value for name, value in os.environ.items() if not name.startswith(foreign)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        report = json.loads((tmp_path / "report.json").read_text())
        assert "inconclusive" not in done.stdout
        return report | {"text": " ".join(done.stdout.split())}

    return run


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


RESTARTED_SAVEPOINT = """
    @pytest.fixture
    def session():
        with Session(engine) as session:
            session.begin_nested()

            def restart(session, transaction):
                if transaction.nested and not transaction.parent.nested:
                    session.begin_nested()

            event.listen(session, "after_transaction_end", restart)
            session.add(Book())
            session.commit()
            yield session

    def test_add(session):
        add(session)
"""


def test_a_commit_is_one_though_a_fixture_restarts_its_savepoint(guarded):
    application = """
    def add(session):
        session.add(Book())
        session.flush()
        index.delay(2)
        session.commit()
    """
    assert kinds(guarded(application, RESTARTED_SAVEPOINT)) == ["latent"]


def test_a_deferred_job_is_sent_though_a_fixture_restarts_its_savepoint(guarded):
    application = """
    import racekit

    racekit.install()

    def add(session):
        session.add(Book())
        session.flush()
        racekit.after_commit(index.delay, 2)
        session.commit()
    """
    assert kinds(guarded(application, RESTARTED_SAVEPOINT)) == []


BROKER_IS_DOWN = """
    def test_broker_is_down():
        with mock.patch.object(index, "delay", side_effect=OSError), pytest.raises(OSError):
            change()
"""


def test_undoing_a_write_after_a_refused_enqueue_draws_no_advice(guarded):
    application = """
    def change():
        try:
            index.delay(1)
        except OSError:
            with Session(engine) as session, session.begin():
                retitle(session, "books_book")
            raise
    """
    report = guarded(application, BROKER_IS_DOWN)
    assert (report["findings"], report["advice"]) == ([], [])


def test_a_refused_enqueue_leaves_no_phantom(guarded):
    application = """
    def change():
        with Session(engine) as session, session.begin():
            retitle(session, "books_book")
            index.delay(1)
    """
    assert kinds(guarded(application, BROKER_IS_DOWN)) == ["latent"]


@pytest.mark.parametrize(("table", "advised"), [("books_book", 1), ("books_shelf", 0)])
def test_a_prefix_that_tables_share_names_no_row(guarded, table, advised):
    application = f"""
    def change():
        index.delay(book_id=1)
        with Session(engine) as session, session.begin():
            retitle(session, "{table}")
    """
    assert len(guarded(application, "def test_change(): change()")["advice"]) == advised


@pytest.mark.parametrize("watch", [[], ["mail"]])
def test_watching_mail_hides_no_job_that_a_mail_backend_enqueues(guarded, watch):
    application = """
    from django.conf import settings
    from django.core.mail import EmailMessage

    settings.configure()

    class Outbox:
        def __init__(self, session):
            self.session = session

        def send_messages(self, messages):
            retitle(self.session, "books_book")
            index.delay(1)

    def change():
        with Session(engine) as session, session.begin():
            EmailMessage(to=["reader@localhost"], connection=Outbox(session)).send()
    """
    report = guarded(application, "def test_change(): change()", watch)
    assert [finding["job"] for finding in report["findings"]] == ["index"]


def test_a_call_over_several_lines_is_quoted_whole(guarded):
    application = """
    def change(session):
        session.query(Book).filter(
            Book.id == 1,
        ).first()
        retitle(session, "books_book")
        index.apply_async(
            args=[1],
        )
        session.commit()
    """
    (finding,) = guarded(application, "def test_change(): change(Session(engine))")["findings"]
    text = " ".join(finding["text"].split())
    assert "index.apply_async(args=[1]) called from" in text
    assert "session.query(Book).filter(Book.id == 1).first()" in text
