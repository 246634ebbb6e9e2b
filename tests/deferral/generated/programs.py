"""Runs seeded, random programs on one database layer, each as a request, with deferral on.

The judge knows which rows a program wrote around each enqueue. Beyond that it reads only the
committed rows and the messages in Redis. It is a script, since Django's settings are global.
"""

import asyncio
import json
import logging
import os
import random
import sys
import threading
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import flask
import redis
import rq
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

import racekit
from tests.deferral.generated import database_layers as layers
from tests.deferral.generated.database_layers import Abort, resolved
from tests.deferral.wire import LOOPBACK, Wire

TABLES = {
    layers.POSTGRESQL: [
        "CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)",
        "CREATE FUNCTION put(n int) RETURNS int AS 'INSERT INTO t VALUES (n) RETURNING n' "
        "LANGUAGE sql",
        "CREATE FUNCTION peek(n int) RETURNS bigint AS 'SELECT count(*) FROM t' LANGUAGE sql",
        "CREATE PROCEDURE store(n int) AS 'INSERT INTO t VALUES (n)' LANGUAGE sql",
    ],
    layers.MYSQL: [
        "CREATE TABLE t (n int)",
        "CREATE TABLE scratch (n int)",
        "CREATE FUNCTION put(x int) RETURNS int BEGIN INSERT INTO t VALUES (x); RETURN x; END",
        "CREATE FUNCTION peek(x int) RETURNS int RETURN x + 1",
    ],
    layers.SQLITE: ["PRAGMA journal_mode = WAL", "CREATE TABLE t (n int)"],
}
INSERT = "INSERT INTO t VALUES ({})"
WRITES = {
    layers.POSTGRESQL: [INSERT, INSERT, "SELECT put({})", "SELECT 1, put({})", "CALL store({})"],
    layers.MYSQL: [*[INSERT] * 7, "SELECT put({})"],
    layers.SQLITE: [INSERT],
}
HARMLESS = ["SELECT 1", "SELECT lower('A')", "DELETE FROM t WHERE 1 = 0"]
READS = {
    layers.POSTGRESQL: [*HARMLESS, "SELECT peek(1)", "SELECT txid_current()"],
    layers.MYSQL: [*HARMLESS * 2, "SELECT peek(1)", "SELECT soundex('a')"],
    layers.SQLITE: ["SELECT 1", "SELECT lower('A')"],
}


@dataclass(eq=False)
class Scope:
    """A transaction or a savepoint of the program."""

    manager: object
    rows: set = field(default_factory=set)
    jobs: list = field(default_factory=list)


@dataclass(eq=False)
class Job:
    name: str
    row: int | None = None
    """The row that it is for. It must not be sent unless that is committed."""
    around: set = field(default_factory=set)
    """The rows that it may have waited for. If all of them are committed, it must be sent."""


class Connection:
    def __init__(self, alias):
        self.alias, self.layer, self.scopes = alias, None, []


class Program:
    def __init__(self, world, seed):
        self.world, self.random, self.steps, self.jobs = world, random.Random(seed), [], []
        self.connections = [Connection("default"), Connection("other")]
        self.rows = iter(range(1, 1000))
        self.hidden_rows, self.was_cancelled = set(), False

    async def run(self):
        steps = [self.enter] * 2 + [self.leave] * 4 + [self.write] * 3 + [self.read] * 3
        steps += [self.enqueue] * 3 + [self.close, self.fail, self.interrupt_commit]
        for _ in range(self.random.randint(4, 14)):
            connection = self.random.choices(self.connections, [3, 1])[0]
            step = self.random.choice(steps)
            self.steps.append(f"{connection.alias}: {step.__name__}")
            if not connection.scopes:
                await self.enter(connection)
            await step(connection)
            await self.check_nothing_is_early()
        for connection in self.connections:
            # A transaction that only read is often left open as the request ends.
            while any(scope.rows for scope in connection.scopes):
                await self.leave(connection)
                await self.check_nothing_is_early()

    async def enter(self, connection):
        if connection.layer is None:
            connection.layer = await self.world.connector.connect(connection.alias)
        layer, depth = connection.layer, len(connection.scopes)
        lazily = not depth and layer.begins_on_a_read and self.random.random() < 0.5
        self.steps.append(f"  at depth {depth}{', by a read' * lazily}")
        with suppress(Exception):
            manager = layer.lazy_block() if lazily else layer.block(depth)
            await resolved((getattr(manager, "__aenter__", None) or manager.__enter__)())
            connection.scopes.append(Scope(manager))

    async def leave(self, connection):
        failing = self.random.random() < 0.4
        self.steps.append(f"  {'rolls back' if failing else 'commits'}")
        scope = connection.scopes.pop()
        left = await self.exit(scope, failing)
        if connection.scopes:
            outer = connection.scopes[-1]
            # A Django block with no savepoint takes its parent down with it.
            has_savepoint = self.world.connector.api != "django" or len(connection.scopes) != 2
            outer.jobs += scope.jobs
            if not (failing and left and has_savepoint):
                outer.rows |= scope.rows
        elif not left:
            await self.disconnect(connection)
        self.close_books([scope])

    async def exit(self, scope, failing):
        error, manager = Abort() if failing else None, scope.manager
        exit_ = getattr(manager, "__aexit__", None) or manager.__exit__
        try:
            await resolved(exit_(type(error) if error else None, error, None))
        except Exception:
            return False
        return True

    def close_books(self, scopes):
        for job in (job for scope in scopes for job in scope.jobs):
            job.around.update(*(scope.rows for scope in scopes))

    async def close(self, connection):
        await self.disconnect(connection)

    async def disconnect(self, connection):
        with suppress(Exception):
            await connection.layer.close()
        self.close_books(connection.scopes)
        while connection.scopes:
            await self.exit(connection.scopes.pop(), True)
        connection.layer = None

    async def interrupt_commit(self, connection):
        driver = self.world.connector.driver
        if len(connection.scopes) > 1 or driver in layers.SQLITE:
            return
        self.close_books(connection.scopes)
        scope = connection.scopes.pop()
        if driver in layers.ASYNC and self.random.random() < 0.6:
            # Cancelled as soon as this many more packets have gone to the server.
            packets = len(self.world.wire.sent) + self.random.randint(1, 2)
            self.steps.append(f"  cancelled at packet {packets - len(self.world.wire.sent)}")
            commit = asyncio.ensure_future(self.exit(scope, False))
            while not commit.done() and len(self.world.wire.sent) < packets:
                await asyncio.sleep(0)
            self.was_cancelled |= commit.cancel()
            await asyncio.wait([commit])
        else:
            # MySQL cannot say what became of a COMMIT that it never got.
            cuts = ["after"] if driver in layers.MYSQL else ["before", "after"]
            self.world.wire.cut = self.random.choice(cuts)
            self.steps.append(f"  cut {self.world.wire.cut} it")
            await self.exit(scope, False)
            self.world.wire.cut = None
        await self.disconnect(connection)
        self.world.counts["interrupted"] += 1

    async def read(self, connection):
        await self.execute(connection, self.random.choice(READS[self.world.family]))

    async def fail(self, connection):
        if self.world.family is layers.MYSQL and len(connection.scopes) == 1:
            # DDL commits what is open, so the rest of the block is a new transaction.
            scope = connection.scopes[0]
            self.close_books([scope])
            await self.execute(connection, "TRUNCATE scratch")
            scope.rows, scope.jobs = set(), []
            await self.execute(connection, "SELECT 1")
        elif self.world.family is layers.POSTGRESQL and self.random.random() < 0.5:
            # This one is refused only by the COMMIT.
            connection.scopes[-1].rows.add(row := next(self.rows))
            await self.execute(connection, f"INSERT INTO t VALUES (-{row}), (-{row})")
        else:
            await self.execute(connection, "SELECT * FROM missing")

    async def write(self, connection):
        # SQLite takes one writer at a time.
        if self.world.family is layers.SQLITE and connection.alias == "other":
            return
        first = self.random.random() < 0.3
        job = await self.enqueue(connection) if first else None
        connection.scopes[-1].rows.add(row := next(self.rows))
        sql = self.random.choice(WRITES[self.world.family]).format(row)
        if not sql.startswith("INSERT"):
            self.hidden_rows.add(row)
        if await self.execute(connection, sql):
            (job or await self.enqueue(connection)).row = row

    async def execute(self, connection, sql):
        self.steps.append(f"  {sql}")
        try:
            await connection.layer.execute(sql)
        except Exception:
            return False
        return True

    async def enqueue(self, connection):
        self.jobs.append(job := Job(f"job-{len(self.jobs)}"))
        way = self.random.choice(["client", "client", "after_commit", "using", "pool", "thread"])
        self.steps.append(f"  {job.name} by {way}")
        for each in [connection] if way == "using" else self.connections:
            if each.scopes:
                each.scopes[-1].jobs.append(job)

        def send():
            self.world.deferring.enqueue("os.getpid", job_id=job.name)

        plain = self.world.plain.enqueue
        if way == "client":
            send()
        elif way == "pool":
            self.world.pool.submit(send).result()
        elif way == "thread":
            (thread := threading.Thread(target=send)).start()
            thread.join()
        else:
            using = connection.layer.using if way == "using" else None
            racekit.after_commit(plain, "os.getpid", job_id=job.name, using=using)
        return job

    async def check_nothing_is_early(self):
        # In this order, a job that is sent in between cannot look early.
        sent, rows = self.world.plain.job_ids, self.world.query("SELECT n FROM t")
        for job in self.jobs:
            is_early = job.name in sent and job.row and job.row not in rows
            # Whether a function wrote cannot always be learnt: not in a savepoint on MySQL, and
            # not if the question is cancelled. Then the job goes out, and a line is logged.
            in_doubt = self.world.family is layers.MYSQL or self.was_cancelled
            excused = in_doubt and job.row in self.hidden_rows and self.world.warnings
            assert excused or not is_early, self.story(f"{job.name} was sent without its row")

    async def judge(self):
        await self.check_nothing_is_early()
        sent, rows = Counter(self.world.plain.job_ids), set(self.world.query("SELECT n FROM t"))
        for connection in self.connections:
            self.close_books(connection.scopes)
        for job in self.jobs:
            assert sent[job.name] <= 1, self.story(f"{job.name} was sent twice")
            assert sent[job.name] or job.around - rows, self.story(f"{job.name} was lost")
            self.world.counts["sent" if sent[job.name] else "dropped"] += 1
        for connection in self.connections:
            if connection.layer:
                await self.disconnect(connection)

    def story(self, ending):
        return "\n".join([*self.steps, ending, *self.world.warnings])


class World(logging.Handler):
    def __init__(self, layer, options, redis_url, queue, query):
        super().__init__()
        driver = layer.partition(" on ")[2]
        self.family, self.query = next(each for each in TABLES if driver in each), query
        if self.family is not layers.SQLITE:
            self.wire = Wire(options["host"], options["port"])
            options = options | {"host": LOOPBACK, "port": self.wire.port}
        self.connector = layers.Connector(layer, options)
        self.plain = rq.Queue(queue, connection=redis.from_url(redis_url))
        self.deferring = racekit.defer_enqueues(rq.Queue(queue, connection=self.plain.connection))
        self.pool, self.counts, self.warnings = ThreadPoolExecutor(1), Counter(), []
        logging.getLogger("racekit").addHandler(self)
        for library in "sqlalchemy", "psycopg", "asyncio":
            logging.getLogger(library).setLevel(logging.CRITICAL)
        for sql in TABLES[self.family]:
            query(sql)

    def emit(self, record):
        self.warnings.append(record.getMessage())

    def new_program(self, seed):
        self.query("DELETE FROM t")
        self.plain.empty()
        self.warnings.clear()
        return Program(self, seed)


def without_a_loop(coroutine):
    with suppress(StopIteration):
        coroutine.send(None)
        raise AssertionError("a blocking layer awaited something")


def run_under_flask(world, seeds):
    app = flask.Flask("programs")
    app.testing = True
    app.route("/")(lambda: without_a_loop(program.run()) or "")
    for seed in seeds:
        program = world.new_program(seed)
        app.test_client().get("/")
        without_a_loop(program.judge())


async def run_under_starlette(world, seeds):
    async def endpoint(request):
        await program.run()
        return Response()

    async def nothing(*_):
        pass

    app = Starlette(routes=[Route("/", endpoint)])
    for seed in seeds:
        program = world.new_program(seed)
        await app({"type": "http", "method": "GET", "path": "/", "headers": []}, nothing, nothing)
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        await program.judge()
    await world.connector.dispose()


def main(layer, options, redis_url, queue, programs):
    racekit.install()
    driver = layer.partition(" on ")[2]
    with layers.observer(driver, options) as query:
        world, seeds = World(layer, options, redis_url, queue, query), range(programs)
        if driver in layers.ASYNC:
            asyncio.run(run_under_starlette(world, seeds))
        else:
            run_under_flask(world, seeds)
    print(json.dumps(world.counts))


if __name__ == "__main__":
    try:
        main(**json.load(sys.stdin))
    except Exception:
        traceback.print_exc()
        # The connections that the failed program left open would keep their threads alive.
        os._exit(1)
