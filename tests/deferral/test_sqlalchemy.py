"""`after_commit` where SQLAlchemy's own state decides what a callback may do."""

import asyncio
from contextlib import suppress

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError, StatementError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import racekit
from racekit import after_commit
from racekit.probes import context

INSERT, COUNT = text("INSERT INTO t VALUES (1)"), text("SELECT count(*) FROM t")


@pytest.fixture
def engine(scratch):
    racekit.install()
    engine = create_engine("postgresql+psycopg://", connect_args=conninfo_to_dict(scratch.conninfo))
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE t (id int)"))
    yield engine
    engine.dispose()


@pytest.fixture(params=["connection", "session"])
def connect(request, engine):
    return engine.connect if request.param == "connection" else lambda: Session(engine)


@pytest.fixture
def calls():
    return []


def test_a_callback_can_query_as_a_begin_block_ends(connect, calls):
    with connect() as db, db.begin():
        db.execute(INSERT)
        after_commit(lambda: calls.append(db.scalar(COUNT)))
    assert calls == [1]


def test_a_sessions_connection_stands_for_the_session(engine, calls):
    with Session(engine) as session:
        session.execute(INSERT)
        after_commit(lambda: 1 / 0, using=session.connection())
        after_commit(lambda: calls.append(session.scalar(COUNT)), using=session.connection())
        with pytest.raises(ZeroDivisionError):
            session.commit()
        assert calls == [session.scalar(COUNT)] == [1]


@pytest.mark.parametrize("named", [False, True])
def test_a_savepoint_that_the_session_did_not_make(engine, calls, named):
    with Session(engine) as session, session.begin():
        for ending in "rollback", "commit":
            savepoint = session.connection().begin_nested()
            session.execute(INSERT)
            after_commit(calls.append, ending, using=session if named else None)
            getattr(savepoint, ending)()
        assert calls == []
    assert calls == ["commit"]


def test_two_phase_transactions(engine, calls):
    with engine.connect() as connection:
        for ending in "rollback", "commit":
            transaction = connection.begin_twophase()
            connection.execute(INSERT)
            after_commit(calls.append, ending)
            getattr(transaction, ending)()
        assert calls == ["commit"]


@pytest.mark.parametrize("other_writes", [False, True])
def test_rolling_back_a_bystander_that_only_read_loses_nothing(connect, calls, other_writes):
    with connect() as db, connect() as other:
        other.execute(INSERT if other_writes else COUNT)
        db.execute(INSERT)
        after_commit(calls.append, 1)
        db.commit()
        other.rollback()
        assert calls == ([] if other_writes else [1])


def test_a_connection_that_reconnects_has_one_transaction(engine):
    with engine.connect() as connection:
        connection.execute(COUNT)
        connection.invalidate()
        connection.rollback()
        connection.execute(INSERT)
        assert len(context.open_transactions()) == 1


def test_asyncpg_stays_aborted_after_an_error_on_the_client(engine, scratch, calls):
    params = conninfo_to_dict(scratch.conninfo)
    options = {name: params.get(name) for name in ("host", "port", "user", "password")}
    options |= {"database": params["dbname"], "server_settings": {"search_path": scratch.schema}}
    echo = text("SELECT CAST(:n AS int)")

    async def swallow_two_errors(connection):
        await connection.execute(echo, {"n": 1})
        with suppress(DBAPIError):
            await connection.execute(text("SELECT 1 / 0"))
        with suppress(StatementError):
            await connection.execute(echo, {"n": "not a number"})

    async def swallow_an_error_while_streaming(connection):
        rows = await connection.stream(text("SELECT 1 / (500 - n) FROM generate_series(1, 500) n"))
        with suppress(Exception):
            await rows.all()

    async def main():
        asynchronous = create_async_engine("postgresql+asyncpg://", connect_args=options)
        for swallow in swallow_two_errors, swallow_an_error_while_streaming:
            async with asynchronous.begin() as connection:
                await connection.execute(INSERT)
                after_commit(calls.append, swallow.__name__)
                await swallow(connection)
        await asynchronous.dispose()

    asyncio.run(main())
    with engine.connect() as connection:
        assert (connection.scalar(COUNT), calls) == (0, [])


def test_a_block_holds_a_callback_before_its_first_statement(engine, connect, calls):
    with connect() as db:
        after_commit(calls.append, "committed")
        db.execute(INSERT)
        assert calls == []
        db.commit()
    with connect():
        after_commit(calls.append, "never used")
        assert calls == ["committed"]
    assert calls == ["committed", "never used"]


@pytest.mark.parametrize("api", ["connection", "session"])
def test_so_does_an_async_block(engine, scratch, calls, api):
    async def main():
        options = conninfo_to_dict(scratch.conninfo)
        asynchronous = create_async_engine("postgresql+psycopg://", connect_args=options)
        async with AsyncSession(asynchronous) if api == "session" else asynchronous.connect() as db:
            after_commit(calls.append, "job")
            await db.execute(INSERT)
            calls.append("commit")
            await db.commit()
        await asynchronous.dispose()

    asyncio.run(main())
    assert calls == ["commit", "job"]


@pytest.mark.parametrize("commit", ["in SQL", "by the driver's autocommit"])
def test_a_commit_that_sqlalchemy_did_not_make(engine, calls, commit):
    bind = engine if commit == "in SQL" else engine.execution_options(isolation_level="AUTOCOMMIT")
    with Session(bind) as session:
        session.execute(INSERT)
        after_commit(calls.append, 1)
        if commit == "in SQL":
            session.execute(text("COMMIT"))
    assert calls == [1]
