"""Session fixtures that keep a connection, each for one test."""

import json
import os

import psycopg
import pytest
from sqlalchemy import text

import bank


@pytest.fixture(scope="session")
def connection():
    with bank.engine.connect() as connection:
        connection.execute(text("SET statement_timeout = 54321"))
        connection.execute(text("CREATE TEMP TABLE notes AS SELECT 'kept' AS note"))
        connection.commit()
        yield connection
        assert connection.scalar(text("SHOW statement_timeout")) == "54321ms"
        assert connection.scalar(text("TABLE notes")) == "kept"


@pytest.fixture
def wrapped(connection):
    connection.begin()
    yield connection
    connection.rollback()


def test_one_connection(wrapped):
    assert wrapped.scalar(text("SHOW statement_timeout")) == "54321ms"
    bank.close_account(wrapped)


@pytest.fixture(scope="session")
def transaction():
    with bank.engine.connect() as connection:
        connection.execute(text("CREATE TABLE never_committed ()"))
        yield connection


def test_one_transaction(transaction):
    transaction.execute(text("TABLE never_committed"))
    bank.close_account(transaction)


@pytest.fixture(scope="session")
def bare():
    with psycopg.connect(**json.loads(os.environ["BANK_LOGIN"]), autocommit=True) as connection:
        yield connection


def test_bare_connection(bare, db):
    assert bare.execute("SELECT count(*) FROM accounts").fetchone() == (2,)
    bank.close_account(db)


@pytest.fixture(scope="session", params=["left", "right"])
def branch(request):
    with bank.engine.begin() as db:
        db.execute(text(f"CREATE TABLE {request.param}_branch ()"))
    yield
    with bank.engine.begin() as db:
        db.execute(text(f"DROP TABLE {request.param}_branch"))


def test_parameters(branch, db):
    bank.close_account(db)
