import os
import signal
import sys

import pytest
from sqlalchemy import text

import bank

runs = []


def test_close(db):
    bank.close_account(db)


def test_close_and_wait(db):
    """In the rerun, once the commit is real, it waits for whoever started pytest."""
    bank.close_account(db)
    runs.append(True)
    if len(runs) == 2:
        print("committed", flush=True)
        sys.stdin.readline()


@pytest.fixture
def new_account():
    with bank.engine.begin() as db:
        number = db.scalar(text("INSERT INTO accounts DEFAULT VALUES RETURNING id"))
    yield
    with bank.engine.begin() as db:
        db.execute(text("DELETE FROM accounts WHERE id = :id"), {"id": number})


def test_close_and_interrupt(new_account, db):
    bank.close_account(db)
    runs.append(True)
    if len(runs) == 2:
        print("committed", flush=True)
        sys.stdin.readline()
        os.kill(os.getpid(), signal.SIGINT)


def test_with_a_role(db):
    db.execute(text(f"CREATE ROLE teller_{os.getpid()}"))
    bank.close_account(db)
