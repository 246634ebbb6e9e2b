import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import aiosqlite
import psycopg
import pytest
import uvloop

from racekit import aafter_commit, after_commit, install
from racekit.probes import stream


@pytest.fixture
def db(scratch):
    with scratch.connect() as connection:
        connection.execute("CREATE TABLE t (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        connection.commit()
        yield connection


@pytest.fixture
def calls():
    return []


def test_runs_at_once_with_no_transaction(db, calls):
    after_commit(calls.append, 1, using=db)
    assert calls == [1]


def test_waits_for_the_outermost_commit_and_sees_it(db, scratch, calls):
    def count():
        with scratch.connect() as other:
            calls.append(other.execute("SELECT count(*) FROM t").fetchone()[0])

    db.execute("SELECT 1")
    with db.transaction():
        db.execute("INSERT INTO t VALUES (1)")
        after_commit(count, using=db)
    assert calls == []
    db.commit()
    assert calls == [1]


def test_only_the_savepoint_that_rolls_back_drops_its_callbacks(db, calls):
    with db.transaction():
        after_commit(calls.append, "outer", using=db)
        with db.transaction(force_rollback=True), db.transaction():
            db.execute("INSERT INTO t VALUES (1)")
            after_commit(calls.append, "released, then undone", using=db)
        db.execute('SAVEPOINT "A"')
        after_commit(calls.append, "undone by hand", using=db)
        db.execute("INSERT INTO t VALUES (2)")
        db.execute('ROLLBACK TO SAVEPOINT "A"')
        after_commit(calls.append, "in one that lost no write", using=db)
        db.execute('ROLLBACK TO SAVEPOINT "A"')
    assert calls == ["outer", "in one that lost no write"]


@pytest.mark.parametrize("ending", ["rollback", "close", "swallowed error", "failed commit"])
def test_is_dropped_unless_the_write_commits(db, calls, ending):
    db.execute("INSERT INTO t VALUES (1)")
    after_commit(calls.append, 1, using=db)
    with suppress(psycopg.Error):
        db.execute("SELECT 1/0" if ending == "swallowed error" else "INSERT INTO t VALUES (1)")
    with suppress(psycopg.IntegrityError):
        getattr(db, ending, db.commit)()
    if not db.closed:
        db.execute("INSERT INTO t VALUES (2)")
        db.commit()
    assert calls == []


def test_a_failing_callback_is_reported_and_stops_no_other(db, calls):
    db.execute("INSERT INTO t VALUES (1)")
    after_commit(lambda: 1 / 0, using=db)
    after_commit(lambda: calls.append(db.execute("TABLE t").fetchall()), using=db)
    with pytest.raises(ZeroDivisionError):
        db.commit()
    assert calls == [[(1,)]]


@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_pipelines(db, calls, autocommit, fails):
    after_commit(len, "", using=db)
    db.autocommit = autocommit
    with suppress(psycopg.Error), db.pipeline():
        db.execute("INSERT INTO t VALUES (1)")
        after_commit(calls.append, 1, using=db)
        assert calls == []
        db.execute("SELECT 1/0" if fails else "SELECT 1")
    db.commit()
    assert calls == ([] if fails else [1])


def test_async_connections(db, scratch, calls):
    async def main():
        async with await psycopg.AsyncConnection.connect(scratch.conninfo) as connection:
            async with connection.transaction():
                after_commit(calls.append, 1, using=connection)
                assert calls == []
            assert calls == [1]

    asyncio.run(main())


def test_a_cancelled_callback_stops_no_other(scratch, calls):
    async def cancelled():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def main():
        async with await psycopg.AsyncConnection.connect(scratch.conninfo) as connection:
            await connection.execute("SELECT 1")
            await aafter_commit(cancelled, using=connection)
            after_commit(calls.append, 1, using=connection)
            with pytest.raises(asyncio.CancelledError):
                await connection.commit()

    asyncio.run(main())
    assert calls == [1]


def test_closing_aiosqlite_calls_back_on_the_loop(calls):
    async def main():
        async with aiosqlite.connect(":memory:") as connection:
            await connection.execute("BEGIN")
            after_commit(lambda: calls.append(threading.current_thread()))

    install()
    asyncio.run(main())
    assert calls == [threading.current_thread()]


class OwnExecutor(ThreadPoolExecutor):
    pass


async def in_a_grandchild(write):
    async def call():
        write()

    await asyncio.gather(asyncio.wait_for(asyncio.create_task(call()), None), asyncio.sleep(0))


async def in_an_executor(write):
    with OwnExecutor() as executor:
        await asyncio.get_running_loop().run_in_executor(executor, write)


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
@pytest.mark.parametrize("elsewhere", [in_a_grandchild, in_an_executor, asyncio.to_thread])
def test_a_transaction_left_open_for_a_task_is_that_tasks(db, calls, new_loop, elsewhere):
    async def main():
        await elsewhere(lambda: db.execute("INSERT INTO t VALUES (1)"))
        after_commit(calls.append, "job")
        calls.append("commit")
        db.commit()

    install()
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())
    assert calls == ["commit", "job"]


def test_commits_on_two_threads_release_a_callback_once(db, scratch, calls):
    class Together(stream.Listener):
        def on_boundary(self, kind, link, savepoint):
            both_committed.wait(timeout=120)

    install()
    both_committed = threading.Barrier(2)
    with scratch.connect() as other, ThreadPoolExecutor(2) as pool:
        db.execute("SELECT 1"), other.execute("SELECT 1")
        after_commit(calls.append, 1)
        with stream.listening(Together()):
            list(pool.map(psycopg.Connection.commit, [db, other]))
    assert calls == [1]


def test_several_transactions_in_one_string(db, calls):
    db.execute("INSERT INTO t VALUES (1)")
    after_commit(calls.append, "chained", using=db)
    db.execute("COMMIT AND CHAIN; INSERT INTO t VALUES (2)")
    after_commit(calls.append, "closed with a write", using=db)
    db.close()
    assert calls == ["chained"]


def test_a_call_in_place_of_a_function_is_explained(db):
    with pytest.raises(TypeError, match=r"not after_commit\(task.delay\(order_id\)\)"):
        after_commit(None, using=db)


def in_new_process(scratch, case):
    script = Path(__file__).parent / "scripts" / "first_use.py"
    command = [sys.executable, script, case, scratch.conninfo]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout.split() + done.stderr.splitlines()[-1:]


def test_using_needs_no_install_even_inside_an_unseen_savepoint(scratch):
    assert in_new_process(scratch, "unseen_savepoint") == ["inside", "kept"]


def test_without_using_or_install_it_refuses_to_guess(scratch):
    (error,) = in_new_process(scratch, "no_install")
    assert "UnknownTransactionError" in error
    assert "racekit.install()" in error


def test_a_transaction_older_than_install_is_not_guessed_at(scratch):
    (error,) = in_new_process(scratch, "older_than_install")
    assert "already open" in error


def test_install_waits_for_all_of_this_tasks_transactions_and_no_others(scratch):
    assert in_new_process(scratch, "two_transactions") == ["bystander", "one", "both"]
