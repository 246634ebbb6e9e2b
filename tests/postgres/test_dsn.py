"""On the user's own server, racekit touches only what it made."""

import secrets
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from racekit.errors import RacekitError
from racekit.postgres.sources import open_server

PASSWORD = "hunter2"


def role_dsn(superuser, *, createdb, create_schema):
    role = f"role_{secrets.token_hex(4)}"
    database = superuser.info.dbname
    right = "CREATEDB" if createdb else "NOCREATEDB"
    superuser.execute(f"CREATE ROLE {role} LOGIN {right} PASSWORD '{PASSWORD}'")
    if create_schema:
        superuser.execute(f"GRANT CREATE ON DATABASE {database} TO {role}")
    return make_conninfo(host=superuser.info.host, user=role, password=PASSWORD, dbname=database)


@pytest.fixture(params=["database", "schema"])
def mode(request):
    return request.param


@pytest.fixture
def dsn(superuser, mode):
    return role_dsn(superuser, createdb=mode == "database", create_schema=True)


def names_on(superuser):
    query = "SELECT datname FROM pg_database UNION SELECT nspname FROM pg_namespace"
    return {name for (name,) in superuser.execute(query)}


def test_an_existing_orders_table_is_untouched(superuser, dsn, mode, monkeypatch):
    superuser.execute("CREATE TABLE IF NOT EXISTS public.orders AS SELECT 'precious' AS note")
    superuser.execute("GRANT ALL ON public.orders TO PUBLIC")
    before = names_on(superuser)
    monkeypatch.setenv("RACEKIT_DSN", f"{dsn} options=-csearch_path=public")
    with open_server() as server, server.scratch() as one, server.scratch() as two:
        assert one.shared == (mode == "schema")
        assert PASSWORD not in server.description + one.psql_command + repr(one)
        for scratch in (one, two):
            with scratch.connect() as connection:
                assert connection.execute("SHOW search_path").fetchone() == (scratch.schema,)
                assert connection.execute("SELECT to_regclass('orders')").fetchone() == (None,)
                connection.execute("CREATE TABLE orders (id int)")
    assert superuser.execute("TABLE public.orders").fetchall() == [("precious",)]
    assert names_on(superuser) == before


def test_a_scratch_is_dropped_under_open_and_blocked_connections(superuser, dsn):
    with ThreadPoolExecutor() as pool, open_server(dsn) as server, server.scratch() as scratch:
        holder, waiter = scratch.connect(application_name="holder"), scratch.connect()
        holder.execute("CREATE TABLE orders AS SELECT 1 AS id")
        holder.commit()
        holder.execute("LOCK orders")
        pid = waiter.info.backend_pid
        blocked = pool.submit(waiter.execute, "TABLE orders")
        while superuser.execute("SELECT pg_blocking_pids(%s)", [pid]).fetchone() == ([],):
            assert not blocked.done()
    assert scratch.name not in names_on(superuser)
    with pytest.raises(psycopg.OperationalError):
        holder.execute("SELECT 1")
    holder.close()
    waiter.close()


def test_the_next_run_drops_only_a_killed_runs_scratch(superuser, dsn, mode, start_run):
    live, killed = start_run(dsn), start_run(dsn)
    lookalike = f"{killed.name[:-8]}00000000"
    template = "TEMPLATE template0" if mode == "database" else ""
    superuser.execute(f"CREATE {mode} {lookalike} {template}")
    superuser.execute(f"ALTER {mode} {lookalike} OWNER TO {killed.params['user']}")
    killed.process.kill()
    sessions = "SELECT 1 FROM pg_stat_activity WHERE starts_with(%s, nullif(application_name, ''))"
    while superuser.execute(sessions, [killed.name]).fetchone():
        pass  # Until the server has seen the sockets close.
    before = names_on(superuser)
    assert {killed.name, live.name, lookalike} <= before
    with open_server(dsn):
        assert names_on(superuser) == before - {killed.name}
    assert live.finish() == 0


def test_a_role_that_can_create_nothing_is_told_what_it_needs(superuser):
    dsn = role_dsn(superuser, createdb=False, create_schema=False)
    with (
        open_server(dsn) as server,
        pytest.raises(RacekitError, match="a role with CREATEDB"),
        server.scratch(),
    ):
        pytest.fail("a scratch was made")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("postgresql://me:hunter2@/db?host={}", "Cannot connect"),
        ("host={} password=hunter2 sslmode=hunter2", "Cannot connect"),
        ("host={} password=open hunter2", "not valid"),
        ("postgresql+psycopg://me:hunter2@/db?host={}", "not valid"),
        ("postgresql://me:hunter2%zz@/db?host={}", "not valid"),
        ("postgresql://me:x@hunter2@/db?host={}", "not valid"),
        ("postgresql://me:x@hunter2/x@/db?host={}", "not valid"),
        ("postgresql://me:1/hunter2@/db?host={}", "not valid"),
        ("", "not valid"),
    ],
)
def test_a_bad_dsn_is_reported_without_its_password(template, message, tmp_path):
    with (
        pytest.raises(RacekitError, match=message) as caught,
        open_server(template.format(tmp_path)),
    ):
        pytest.fail("a server was opened")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
