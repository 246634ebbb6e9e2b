"""What is built on after_commit. Each case has a process, since install() lasts for its life."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import asyncio, contextvars, sys
import psycopg, pytest, racekit
from psycopg.conninfo import conninfo_to_dict
CONNINFO, REDIS, NAME = sys.argv[1:]
PARAMS, calls = conninfo_to_dict(CONNINFO), []
db = psycopg.connect(CONNINFO, autocommit=True)
db.execute("CREATE TABLE orders (id int PRIMARY KEY, status text, note text)")
db.execute("INSERT INTO orders VALUES (1, 'pending'), (2, 'paid')")
PAY = "UPDATE orders SET status = 'paid'"
"""
SQLALCHEMY = """
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
class Base(DeclarativeBase): pass
class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]
    note: Mapped[str | None]
engine = create_engine("postgresql+psycopg://", connect_args=PARAMS)
"""
DJANGO = """
import django
from django.conf import settings
database = {"ENGINE": "django.db.backends.postgresql", "NAME": PARAMS["dbname"], "OPTIONS": PARAMS}
settings.configure(DATABASES={"default": database, "other": dict(database)})
django.setup()
from django.db import models, transaction
class Order(models.Model):
    status, note = models.TextField(), models.TextField(null=True)
    class Meta:
        app_label, db_table = "shop", "orders"
"""
CASES = {
    "a transaction's hook outlives an inner rollback": """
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
    """,
    "a row's change": """
        for key, undone in (1, True), (1, False), (1, False), (2, False):
            with db.transaction(force_rollback=undone):
                with racekit.RowChange(db, "orders", key, "status", to="paid", call=calls.append):
                    db.execute(PAY + " WHERE id = %s", [key])
        assert calls == [1]
    """,
    "a model's hook may be a coroutine function": SQLALCHEMY
    + textwrap.dedent("""
        @racekit.on_change(Order, "status", to="paid")
        async def note(key):
            await asyncio.sleep(0)
            calls.append(key)
        async def main():
            engine = create_async_engine("postgresql+psycopg://", connect_args=PARAMS)
            async with AsyncSession(engine) as session:
                session.add(Order(id=3, status="paid"))
                await session.flush()
                assert calls == []
                await session.commit()
                assert calls == [3]
            await engine.dispose()
        asyncio.run(main())
        with pytest.raises(TypeError, match="the model's class"):
            racekit.on_change(Order(), "status", to="paid")
    """),
    "a task is not taken for its client": """
        from celery import Celery
        from racekit import queue
        app = Celery(broker="memory://")
        @app.task
        def task(): pass
        for wrong in task, Celery:
            for switch in racekit.defer_enqueues, queue.relay_to:
                with pytest.raises(TypeError, match="needs a Celery app"):
                    switch(wrong)
        with pytest.raises(TypeError, match="names"):
            racekit.defer_enqueues(app, immediate=[task])
    """,
    "async callbacks are awaited": """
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
    """,
    "a SQLAlchemy model's change": SQLALCHEMY
    + textwrap.dedent("""
        racekit.on_change(Order, "status", was="pending", to="paid")(calls.append)
        with Session(engine) as session:
            order = session.get(Order, 1)
            order.status = "paid"
            session.flush()
            session.rollback()
            order.status = "paid"
            session.add(Order(id=3, status="paid"))
            session.commit()
            order.status, order.note = "paid", "again"
            session.commit()
        assert calls == [1]
    """),
    "a session that never wrote releases its callbacks however it ends": SQLALCHEMY
    + textwrap.dedent("""
        racekit.install()
        for work in "SELECT 1", PAY, "SELECT txid_current()", "add", "rollback":
            with Session(engine) as session:
                session.execute(text(work if " " in work else "SELECT 1"))
                if work == "add":
                    session.add(Order(id=3, status="paid"))
                racekit.after_commit(calls.append, work, using=session)
                if work == "rollback":
                    session.rollback()
        with Session(engine) as session:
            session.execute(text(PAY))
            session.commit()
        assert calls == ["SELECT 1", "SELECT txid_current()", "rollback"]
    """),
    "a joined session waits for the outer transaction unless it wraps a test": SQLALCHEMY
    + textwrap.dedent("""
        for wrapper in False, True:
            with engine.begin() as connection, Session(connection) as session:
                if wrapper:
                    racekit.ignore_transaction(connection)
                session.execute(text(PAY))
                racekit.after_commit(calls.append, "job", using=session)
                session.commit()
                calls.append("outer")
        assert calls == ["outer", "job", "job", "outer"]
    """),
    "an async session awaits its callbacks": SQLALCHEMY
    + textwrap.dedent("""
        async def main():
            engine = create_async_engine("postgresql+psycopg://", connect_args=PARAMS)
            async with AsyncSession(engine) as session:
                async def note():
                    calls.append(await session.scalar(text("SELECT min(status) FROM orders")))
                await session.execute(text(PAY))
                await racekit.aafter_commit(note, using=session)
                await session.commit()
                assert calls == ["paid"]
            await engine.dispose()
        asyncio.run(main())
    """),
    "a Django model's change": DJANGO
    + textwrap.dedent("""
        racekit.on_change(Order, "status", to="paid")(calls.append)
        order, stale = Order.objects.get(id=1), Order.objects.get(id=1)
        order.status = stale.status = "paid"
        order.save(update_fields=["note"])
        with transaction.atomic():
            order.save()
            assert calls == []
        stale.save()
        Order.objects.create(id=3, status="paid")
        assert calls == [1, 3]
    """),
    "a Django model that saves itself again": DJANGO
    + textwrap.dedent("""
        def annotate(instance, **_):
            if instance.note is None:
                instance.note = "seen"
                instance.save(update_fields=["note"])
        models.signals.post_save.connect(annotate)
        racekit.on_change(Order, "status", to="paid")(calls.append)
        Order(id=1, status="paid").save()
        assert calls == [1]
    """),
    "Django waits for every alias, and runs callbacks under autocommit": DJANGO
    + textwrap.dedent("""
        racekit.install()
        with transaction.atomic("other"):
            with transaction.atomic():
                racekit.after_commit(lambda: calls.append(transaction.get_autocommit("other")))
            assert calls == []
        assert calls == [True]
    """),
    "Django's manual commit, first seen midway": DJANGO
    + textwrap.dedent("""
        transaction.set_autocommit(False)
        Order.objects.update(status="paid")
        racekit.after_commit(calls.append, 1, using="default")
        transaction.commit()
        assert calls == [1]
    """),
    "a connection that Django has given back to its pool": DJANGO
    + textwrap.dedent("""
        from django.db import connection
        racekit.install()
        connection.ensure_connection()
        # Django 4.2 has no pool of its own, so do as its backends with one do.
        returned, connection._close = connection.connection, lambda: None
        connection.close()
        with transaction.atomic():
            def borrow():
                returned.execute("")
                racekit.after_commit(calls.append, "no transaction of mine")
            contextvars.Context().run(borrow)
            assert calls == ["no transaction of mine"]
    """),
}
# Each defines `client`, `send(name, argument)`, which returns an id, and `queued()`.
CLIENTS = {
    "celery": """
        from celery import Celery
        import redis, json, base64
        client = Celery(broker=REDIS)
        client.conf.task_default_queue = NAME
        def body(argument): pass
        tasks = {n: client.task(name=n)(body) for n in ("a", "urgent")}
        send = lambda name, argument: tasks[name].delay(argument).id
        def queued():
            messages = map(json.loads, redis.from_url(REDIS).lrange(NAME, 0, -1))
            first = lambda message: json.loads(base64.b64decode(message["body"]))[0][0]
            return {message["headers"]["id"]: first(message) for message in messages}
    """,
    "rq": """
        import redis, rq
        client = rq.Queue(NAME, connection=redis.from_url(REDIS))
        send = lambda name, argument: client.enqueue(name, argument).id
        queued = lambda: {job.id: job.args[0] for job in client.jobs}
    """,
    "dramatiq": """
        import dramatiq
        from dramatiq.brokers.stub import StubBroker
        client = StubBroker()
        actors = {n: dramatiq.actor(print, actor_name=n, broker=client) for n in ("a", "urgent")}
        send = lambda name, argument: actors[name].send(argument).message_id
        def queued():
            messages = map(dramatiq.Message.decode, client.queues["default"].queue)
            return {message.message_id: message.args[0] for message in messages}
    """,
    "huey": """
        import huey
        client = huey.RedisHuey(NAME, url=REDIS)
        tasks = {n: client.task(name=n)(lambda argument: None) for n in ("a", "urgent")}
        send = lambda name, argument: tasks[name](argument).id
        queued = lambda: {task.id: task.args[0] for task in client.pending()}
    """,
}
DEFERRED = """
    racekit.defer_enqueues(client, immediate=["urgent"])
    with racekit.no_enqueue_in_transaction():
        with db.transaction(force_rollback=True):
            db.execute(PAY)
            send("a", "dropped")
        with db.transaction():
            db.execute(PAY)
            held = send("a", argument := ["as sent"])
            argument.clear()
            assert queued() == {}
    assert queued() == {held: ["as sent"]}
    with db.transaction(force_rollback=True):
        send("urgent", 1)
        with racekit.enqueue_now():
            send("a", 2)
    send("a", 3)
    assert len(queued()) == 4
"""


@pytest.fixture
def run(scratch, redis_url, tmp_path):
    def run(*parts):
        script = tmp_path / "case.py"
        script.write_text("\n".join(map(textwrap.dedent, (PRELUDE, *parts))))
        command = [sys.executable, script, scratch.conninfo, redis_url, scratch.name]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    return run


@pytest.mark.parametrize("case", CASES)
def test_hook(run, case):
    run(CASES[case])


@pytest.mark.parametrize("library", CLIENTS)
def test_deferring_a_client_satisfies_the_guard(run, library):
    run(CLIENTS[library], DEFERRED)
