import asyncio
import os
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import asyncpg
import psycopg
import psycopg2
import pytest
from pgqueuer import Queries

from billing.jobs import deferred, huey

MODES = ["wrapped", "committed"]
# The drivers find the server through the PG* variables, but asyncpg does not read PGOPTIONS.
ASYNCPG_SETTINGS = {"search_path": os.environ["DATABASE_SCHEMA"]}


async def install_pgqueuer():
    connection = await asyncpg.connect(server_settings=ASYNCPG_SETTINGS)
    await Queries.from_asyncpg_connection(connection).install()
    await connection.close()


@pytest.fixture(scope="session", autouse=True)
def tables():
    with psycopg.connect() as connection:
        connection.execute("CREATE TABLE invoices (id serial PRIMARY KEY)")
    asyncio.run(install_pgqueuer())
    with deferred.open():
        deferred.schema_manager.apply_schema()
        yield


@pytest.fixture
def plain_connection():
    """For code that calls commit() or rollback(), which no wrapper would survive."""
    with psycopg.connect() as opened:
        yield opened


@pytest.fixture(params=MODES)
def connection(request, plain_connection):
    if request.param == "committed":
        yield plain_connection
        return
    with plain_connection.transaction(force_rollback=True):
        plain_connection.execute("INSERT INTO invoices DEFAULT VALUES")
        yield plain_connection


@pytest.fixture(params=MODES)
async def async_connection(request):
    opened = await psycopg.AsyncConnection.connect()
    if request.param == "wrapped":
        await opened.execute("INSERT INTO invoices DEFAULT VALUES")
    yield opened
    await opened.close()


@pytest.fixture
async def pool():
    async with asyncpg.create_pool(min_size=1, server_settings=ASYNCPG_SETTINGS) as opened:
        yield opened


@pytest.fixture(params=MODES)
async def asyncpg_connection(request):
    opened = await asyncpg.connect(server_settings=ASYNCPG_SETTINGS)
    if request.param == "wrapped":
        await opened.transaction().start()
        await opened.execute("INSERT INTO invoices DEFAULT VALUES")
    yield opened
    await opened.close()


@pytest.fixture
def psycopg2_connection():
    with closing(psycopg2.connect("")) as opened:
        yield opened


@pytest.fixture
def sqlite_connection():
    with closing(sqlite3.connect(":memory:")) as opened:
        opened.execute("CREATE TABLE invoices (id integer PRIMARY KEY)")
        yield opened


@pytest.fixture
def queued():
    huey.flush()
    return huey.pending_count


@pytest.fixture
def webhook_url():
    class Accept(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Accept) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/invoices"
