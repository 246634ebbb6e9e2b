"""Each database layer behind the same few verbs. A layer is named like "django on mysqldb"."""

import inspect
import os
from contextlib import contextmanager, suppress

POSTGRESQL = ("psycopg", "psycopg_async", "psycopg2", "asyncpg")
MYSQL = ("pymysql", "mysqldb")
SQLITE = ("pysqlite", "aiosqlite")
ASYNC = ("psycopg_async", "asyncpg", "aiosqlite")


async def resolved(result):
    return await result if inspect.isawaitable(result) else result


class Abort(Exception):
    """Raised into a block to roll it back."""


class ByHand:
    """A block made of calls, where the layer has no context manager for it."""

    def __init__(self, begin, commit, rollback):
        self._begin, self._commit, self._rollback = begin, commit, rollback

    async def __aenter__(self):
        await resolved(self._begin())

    async def __aexit__(self, error_type, *_):
        await resolved((self._rollback if error_type else self._commit)())


class Layer:
    """`using` is what racekit is given. `block(depth)` is a transaction or a savepoint."""

    begins_on_a_read = True

    def __init__(self, using):
        self.using = using

    async def execute(self, sql):
        await resolved(self.using.execute(sql))

    def block(self, depth):
        if not depth:
            return self.lazy_block()

        async def undo():
            await self.execute(f"ROLLBACK TO SAVEPOINT s{depth}")
            await self.execute(f"RELEASE SAVEPOINT s{depth}")

        return ByHand(
            lambda: self.execute(f"SAVEPOINT s{depth}"),
            lambda: self.execute(f"RELEASE SAVEPOINT s{depth}"),
            undo,
        )

    def lazy_block(self):
        """A transaction that its first read begins."""
        return ByHand(lambda: self.execute("SELECT 1"), self.using.commit, self.using.rollback)

    async def close(self):
        await resolved(self.using.close())


class Psycopg(Layer):
    def block(self, depth):
        return self.using.transaction()


class Asyncpg(Psycopg):
    begins_on_a_read = False


class DbApi(Layer):
    async def execute(self, sql):
        self.using.cursor().execute(sql)


class Psycopg2(DbApi):
    def block(self, depth):
        return super().block(depth) if depth else self.using


class Sqlite(Layer):
    def lazy_block(self):
        return ByHand(lambda: self.execute("BEGIN"), self.using.commit, self.using.rollback)


class Django(Layer):
    begins_on_a_read = False

    async def execute(self, sql):
        from django.db import connections

        connections[self.using].cursor().execute(sql)

    def block(self, depth):
        from django.db import transaction

        return transaction.atomic(self.using, savepoint=depth != 2)

    async def close(self):
        from django.db import connections

        connections[self.using].close()


class SqlAlchemy(Layer):
    async def execute(self, sql):
        from sqlalchemy import text

        await resolved(self.using.execute(text(sql)))

    def block(self, depth):
        return self.using.begin_nested() if depth else self.using.begin()


class Connector:
    def __init__(self, name, options):
        self.api, _, self.driver = name.partition(" on ")
        self._options = dict(options)
        self._engine = None
        if self.driver in POSTGRESQL:
            self._options["sslmode"] = "disable"
        if self.driver == "pymysql":
            self._options["ssl_disabled"] = True
        if self.driver == "asyncpg":
            path = self._options.pop("options").rpartition("search_path=")[2]
            self._options = {key: options.get(key) for key in ("host", "port", "user", "password")}
            self._options |= {"database": options["dbname"], "ssl": False}
            self._options |= {"server_settings": {"search_path": path}}
        if self.api == "django":
            self._configure_django()
        elif self.api in ("core", "session"):
            self._engine = self._make_engine()

    async def connect(self, alias="default"):
        if self.api == "django":
            return Django(alias)
        if self.api == "core":
            return SqlAlchemy(await resolved(self._engine.connect()))
        if self.api == "session":
            from sqlalchemy.ext.asyncio import AsyncSession
            from sqlalchemy.orm import Session

            return SqlAlchemy((AsyncSession if self.driver in ASYNC else Session)(self._engine))
        layer, module, *path = {
            "psycopg": (Psycopg, "psycopg", "connect"),
            "psycopg_async": (Psycopg, "psycopg", "AsyncConnection", "connect"),
            "psycopg2": (Psycopg2, "psycopg2", "connect"),
            "asyncpg": (Asyncpg, "asyncpg", "connect"),
            "pymysql": (DbApi, "pymysql", "connect"),
            "mysqldb": (DbApi, "MySQLdb", "connect"),
            "pysqlite": (Sqlite, "sqlite3", "connect"),
            "aiosqlite": (Sqlite, "aiosqlite", "connect"),
        }[self.driver]
        connect = __import__(module)
        for name in path:
            connect = getattr(connect, name)
        return layer(await resolved(connect(**self._options)))

    async def dispose(self):
        if self._engine:
            await resolved(self._engine.dispose())

    def _make_engine(self):
        from sqlalchemy import create_engine, event
        from sqlalchemy.ext.asyncio import create_async_engine

        create = create_async_engine if self.driver in ASYNC else create_engine
        if self.driver not in SQLITE:
            dialect = "mysql" if self.driver in MYSQL else "postgresql"
            return create(f"{dialect}+{self.driver}://", connect_args=self._options)
        engine = create(f"sqlite+{self.driver}:///{self._options['database']}")
        # SQLAlchemy's own recipe, without which savepoints do not work on SQLite.
        events = getattr(engine, "sync_engine", engine)
        event.listen(events, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
        event.listen(events, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        return engine

    def _configure_django(self):
        from django.conf import settings

        options = dict(self._options)
        name = options.pop("dbname", None) or options.pop("database")
        backend = "sqlite3" if self.driver in SQLITE else "postgresql"
        backend = "mysql" if self.driver in MYSQL else backend
        database = {"ENGINE": f"django.db.backends.{backend}", "NAME": name, "OPTIONS": options}
        settings.configure(DATABASES={"default": database, "other": dict(database)})


@contextmanager
def observer(driver, options):
    """Runs SQL on a connection in autocommit mode. It gives the first column of the result."""
    if driver in POSTGRESQL:
        connection = __import__("psycopg").connect(**options, autocommit=True)
    elif driver in MYSQL:
        connection = __import__("pymysql").connect(**options, autocommit=True)
    else:
        connection = __import__("sqlite3").connect(
            os.fspath(options["database"]), isolation_level=None
        )

    def column(sql):
        cursor = connection.cursor()
        cursor.execute(sql)
        return [row[0] for row in cursor.fetchall()] if cursor.description else []

    try:
        yield column
    finally:
        with suppress(Exception):
            connection.close()
