"""Runs the conformance cases on one database layer, and prints what the probes reported.

It is a script, so that it decides the import order and no global state outlives it.
"""

import asyncio
import importlib
import json
import os
import sys
from contextlib import asynccontextmanager, suppress
from inspect import isawaitable

from racekit.probes import context, registry, stream

INSERT = "INSERT INTO orders VALUES (1)"


async def resolved(result):
    return await result if isawaitable(result) else result


@asynccontextmanager
async def entered(block):
    if hasattr(block, "__aenter__"):
        async with block:
            yield
    else:
        with block:
            yield


class Layer:
    def __init__(self, execute, block, close, nested=None):
        self._execute, self._block, self.close, self._nested = execute, block, close, nested

    async def run(self, sql):
        await resolved(self._execute(sql))

    def transaction(self):
        return entered(self._block())

    @asynccontextmanager
    async def savepoint(self):
        if self._nested:
            async with entered(self._nested()):
                yield
            return
        await self.run("SAVEPOINT inner_block")
        try:
            yield
        except Exception:
            await self.run("ROLLBACK TO inner_block")
            raise
        await self.run("RELEASE inner_block")


def asyncpg_options(params):
    options = {name: params.get(name) for name in ("host", "port", "user", "password")}
    path = params["options"].rpartition("search_path=")[2]
    return {**options, "database": params["dbname"], "server_settings": {"search_path": path}}


async def open_psycopg(psycopg, variant, params):
    cls = psycopg.AsyncConnection if variant == "async" else psycopg.Connection
    conn = await resolved(cls.connect(**params))
    return Layer(conn.execute, conn.transaction, conn.close, conn.transaction)


async def open_psycopg2(psycopg2, variant, params):
    conn = psycopg2.connect(**params)
    return Layer(lambda sql: conn.cursor().execute(sql), lambda: conn, conn.close)


async def open_asyncpg(asyncpg, variant, params):
    conn = await asyncpg.connect(**asyncpg_options(params))
    return Layer(conn.fetch, conn.transaction, conn.close, conn.transaction)


async def open_sqlite3(sqlite3, variant, params):
    conn = sqlite3.connect(":memory:")
    return Layer(conn.execute, lambda: conn, conn.close)


async def open_aiosqlite(aiosqlite, variant, params):
    conn = await aiosqlite.connect(":memory:")

    @asynccontextmanager
    async def block():
        try:
            yield
        except Exception:
            await conn.rollback()
            raise
        await conn.commit()

    return Layer(conn.execute, block, conn.close)


async def open_django(db, variant, params):
    from django.conf import settings

    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    if variant != "sqlite3":
        engine = "django.db.backends.postgresql"
        database = {"ENGINE": engine, "NAME": params["dbname"], "OPTIONS": params}
    settings.configure(DATABASES={"default": database})
    conn, atomic = db.connection, db.transaction.atomic
    return Layer(lambda sql: conn.cursor().execute(sql), atomic, conn.close, atomic)


async def open_sqlalchemy(sqlalchemy, variant, params):
    options = asyncpg_options(params) if variant == "asyncpg" else params
    url, options = (f"postgresql+{variant}://", options)
    if "sqlite" in variant:
        url, options = f"sqlite+{variant}://", {}
    create = sqlalchemy.create_engine
    if "async" in variant or "aio" in variant:
        from sqlalchemy.ext.asyncio import create_async_engine as create
    engine = create(url, connect_args=options)
    conn = await resolved(engine.connect())

    async def close():
        await resolved(conn.close())
        await resolved(engine.dispose())

    return Layer(conn.exec_driver_sql, conn.begin, close, conn.begin_nested)


class Recorder(stream.Listener):
    def __init__(self):
        self.events = []

    def before_statement(self, statement):
        if statement.sql == INSERT:
            self.events.append("insert")

    def on_write(self, statement, table):
        self.events.append(f"write {table}")

    def on_boundary(self, kind, link, savepoint):
        self.events.append(kind.value)


async def commit(layer, events):
    async with layer.transaction():
        await layer.run(INSERT)


async def rollback(layer, events):
    with suppress(KeyError):
        async with layer.transaction():
            await layer.run(INSERT)
            raise KeyError


async def no_rows(layer, events):
    async with layer.transaction():
        await layer.run("DELETE FROM orders WHERE id = 99")


async def savepoint_rollback(layer, events):
    async with layer.transaction():
        await layer.run(INSERT)
        with suppress(KeyError):
            async with layer.savepoint():
                await layer.run(INSERT)
                raise KeyError


async def swallowed_error(layer, events):
    async with layer.transaction():
        await layer.run(INSERT)
        with suppress(Exception):
            await layer.run("SELECT * FROM missing")


async def callback(layer, events):
    async with layer.transaction():
        await layer.run(INSERT)
        (transaction,) = context.open_transactions()
        link = transaction.link
        link.prepare_callbacks()
        transaction.root.on_close["test"] = lambda: link.ready.append(
            lambda: events.append("callback")
        )
    events.append(f"{len(context.open_transactions())} open")


async def main(module, variant, import_first, params):
    if import_first:
        importlib.import_module(module)
    recorder, report = Recorder(), {}

    async def record(name, case):
        recorder.events = report[name] = []
        await case(layer, recorder.events)

    with stream.listening(recorder):
        with registry.probing(registry.DATABASES):
            library = importlib.import_module(module)
            if module == "django.db":
                importlib.import_module("django.db.transaction")
            layer = await globals()[f"open_{module.partition('.')[0]}"](library, variant, params)
            async with layer.transaction():
                await layer.run("CREATE TEMP TABLE orders (id int)")
            for case in (commit, rollback, no_rows, savepoint_rollback, swallowed_error, callback):
                await record(case.__name__, case)
            report["problems"] = [probe.problem for probe in registry.DATABASES if probe.problem]
        await record("removed", commit)
    await resolved(layer.close())
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(**json.load(sys.stdin)))
