"""Each database layer behind the same few verbs, for the state machine.

It runs as a script, one layer to a process, since Django's settings are global.
"""

import asyncio
import inspect
import sys
from contextlib import contextmanager, suppress

import psycopg
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from psycopg.conninfo import conninfo_to_dict

import racekit

LAYER, CONNINFO = sys.argv[1:]
PARAMS = conninfo_to_dict(CONNINFO)
loop = asyncio.new_event_loop()


def resolved(result):
    async def wait():
        return await result

    return loop.run_until_complete(wait()) if inspect.isawaitable(result) else result


class Abort(Exception):
    pass


def asyncpg_options():
    options = {name: PARAMS.get(name) for name in ("host", "port", "user", "password")}
    path = PARAMS["options"].rpartition("search_path=")[2]
    return options | {"database": PARAMS["dbname"], "server_settings": {"search_path": path}}


def open_layer():
    """Returns what `using=` takes, a function that runs SQL, and one that makes a block."""
    if LAYER in ("psycopg", "psycopg async"):
        cls = psycopg.Connection if LAYER == "psycopg" else psycopg.AsyncConnection
        db = resolved(cls.connect(CONNINFO, autocommit=True))
        return db, db.execute, lambda depth: db.transaction()
    if LAYER == "asyncpg":
        import asyncpg

        db = resolved(asyncpg.connect(**asyncpg_options()))
        return db, db.execute, lambda depth: db.transaction()
    if LAYER == "psycopg2":
        import psycopg2

        db = psycopg2.connect(CONNINFO)

        @contextmanager
        def savepoint():
            db.cursor().execute("SAVEPOINT s")
            try:
                yield
            except Abort:
                db.cursor().execute("ROLLBACK TO s; RELEASE s")
                raise
            db.cursor().execute("RELEASE s")

        return db, lambda sql: db.cursor().execute(sql), lambda depth: savepoint() if depth else db
    if LAYER == "django":
        from django.conf import settings as django_settings
        from django.db import connection, transaction

        engine = "django.db.backends.postgresql"
        database = {"ENGINE": engine, "NAME": PARAMS["dbname"], "OPTIONS": PARAMS}
        django_settings.configure(DATABASES={"default": database})
        return (
            "default",
            lambda sql: connection.cursor().execute(sql),
            lambda depth: transaction.atomic(savepoint=depth != 2),
        )
    from sqlalchemy import create_engine, text
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import Session

    if "async" in LAYER:
        engine = create_async_engine("postgresql+asyncpg://", connect_args=asyncpg_options())
        db = AsyncSession(engine) if "session" in LAYER else resolved(engine.connect())
    else:
        engine = create_engine("postgresql+psycopg://", connect_args=PARAMS)
        db = Session(engine) if "session" in LAYER else engine.connect()
    return (
        db,
        lambda sql: db.execute(text(sql)),
        lambda depth: db.begin_nested() if depth else db.begin(),
    )


racekit.install()
using, execute, block = open_layer()
observer = psycopg.connect(CONNINFO, autocommit=True)
observer.execute("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
totals = {"ran": 0, "dropped": 0}


def visible():
    return [n for (n,) in observer.execute("SELECT n FROM t WHERE n > 0 ORDER BY n")]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        observer.execute("DELETE FROM t")
        self.blocks, self.ran, self.registered = [], [], 0

    @precondition(lambda self: len(self.blocks) < 4)
    @rule()
    def enter(self):
        with suppress(Exception):
            manager = block(len(self.blocks))
            resolved((getattr(manager, "__aenter__", None) or manager.__enter__)())
            self.blocks.append(manager)

    @precondition(lambda self: self.blocks)
    @rule(failing=st.booleans())
    def leave(self, failing):
        manager, error = self.blocks.pop(), Abort() if failing else None
        exit_ = getattr(manager, "__aexit__", None) or manager.__exit__
        with suppress(Exception):
            resolved(exit_(type(error) if error else None, error, None))

    @rule(writes=st.integers(1, 2))
    def write_and_register(self, writes):
        if not self.blocks:
            self.enter()
        for _ in range(writes):
            try:
                resolved(execute(f"INSERT INTO t VALUES ({self.registered + 1})"))
            except Exception:
                break
            self.registered += 1
            racekit.after_commit(self.note, self.registered, using=using)

    @precondition(lambda self: self.blocks)
    @rule(sql=st.sampled_from(["SELECT 1", "SELECT 1/0", "INSERT INTO t VALUES (0), (0)"]))
    def read_or_swallow_an_error_or_doom_the_commit(self, sql):
        with suppress(Exception):
            resolved(execute(sql))

    def note(self, number):
        self.ran.append(number if number in visible() else f"{number} before it was visible")

    @invariant()
    def callbacks_have_run_for_just_the_visible_writes(self):
        assert self.ran == visible()

    def teardown(self):
        while self.blocks:
            self.leave(failing=False)
        self.callbacks_have_run_for_just_the_visible_writes()
        totals["ran"] += len(self.ran)
        totals["dropped"] += self.registered - len(self.ran)
        if hasattr(using, "rollback"):
            resolved(using.rollback())


quick = settings(
    max_examples=30,
    stateful_step_count=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
run_state_machine_as_test(Machine, settings=quick)
assert min(totals.values()) > 10, totals
