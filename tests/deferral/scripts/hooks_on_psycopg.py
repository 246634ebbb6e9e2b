"""Each function is a case, which runs in a process of its own."""

import asyncio

import psycopg
import pytest
from orders import CASE, CONNINFO, PAY, calls, db

import racekit


def a_transactions_hook_outlives_an_inner_rollback():
    with pytest.raises(racekit.RacekitError, match="no transaction is open"):
        racekit.current_transaction(db)
    with db.transaction():
        outer = racekit.current_transaction(db)
        with db.transaction(force_rollback=True):
            db.execute(PAY)
            outer.after_commit(calls.append, "outer")
            racekit.current_transaction(db).after_commit(calls.append, "inner")
        assert calls == []
    assert calls == ["outer"]
    with pytest.raises(racekit.RacekitError, match="has ended"):
        outer.after_commit(print)


def a_rows_change():
    for key, undone in (1, True), (1, False), (1, False), (2, False):
        change = racekit.RowChange(db, "orders", key, "status", to="paid", call=calls.append)
        with db.transaction(force_rollback=undone), change:
            db.execute(PAY + " WHERE id = %s", [key])
    assert calls == [1]


def a_task_is_not_taken_for_its_client():
    from celery import Celery

    from racekit import queue

    app = Celery(broker="memory://")

    @app.task
    def task():
        pass

    for wrong in task, Celery:
        for switch in racekit.defer_enqueues, queue.relay_to:
            with pytest.raises(TypeError, match="needs a Celery app"):
                switch(wrong)
    with pytest.raises(TypeError, match="names"):
        racekit.defer_enqueues(app, immediate=[task])


def async_callbacks_are_awaited():
    async def note(what):
        await asyncio.sleep(0)
        calls.append(what)

    async def main():
        async with await psycopg.AsyncConnection.connect(CONNINFO) as connection:
            await racekit.aafter_commit(note, "at once", using=connection)
            change = racekit.RowChange(connection, "orders", 1, "status", to="paid", call=note)
            async with change:
                await connection.execute(PAY)
            await connection.commit()
            assert calls == ["at once", 1]

    asyncio.run(main())


globals()[CASE]()
