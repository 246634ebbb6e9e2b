"""A set-up as pg_dump and Rails write it, on racekit's own server and on the user's."""

import secrets
import textwrap
from contextlib import ExitStack

import pytest
from psycopg.conninfo import make_conninfo

from racekit.findings import ExitStatus, Kind
from racekit.lab import scripts
from racekit.lab.experiment import open_experiment
from racekit.lab.scenario import ScriptError
from racekit.lab.setup.statements import split
from racekit.lab.strategies import STRATEGIES
from racekit.postgres.sources import open_server

DUMP = r"""--
-- PostgreSQL database dump; it's unedited
--
\restrict abc
SET statement_timeout = 0;
SET a_setting_of_another_version = 0;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
CREATE ROLE shop_admin;
CREATE DATABASE shop WITH TEMPLATE = template0;
\connect shop
CREATE SCHEMA public;
CREATE SCHEMA billing AUTHORIZATION nobody_here;
CREATE SCHEMA "Old Books";
CREATE EXTENSION IF NOT EXISTS not_on_this_server WITH SCHEMA public;
COMMENT ON EXTENSION not_on_this_server IS 'one; two';
CREATE TYPE public.state AS ENUM ('open', 'paid');
ALTER TYPE public.state OWNER TO nobody_here;
CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql
    AS $_$ BEGIN INSERT INTO public.notes (what) VALUES (TG_OP); RETURN NULL; END; $_$;
CREATE TABLE public.notes (id bigint NOT NULL, what text);
CREATE SEQUENCE public.notes_id_seq;
ALTER TABLE ONLY public.notes ALTER COLUMN id SET DEFAULT nextval('public.notes_id_seq'::regclass);
CREATE TABLE billing.lines (id int PRIMARY KEY, state public.state) PARTITION BY RANGE (id);
CREATE TABLE billing.lines_low (id int NOT NULL, state public.state);
ALTER TABLE billing.lines ATTACH PARTITION billing.lines_low FOR VALUES FROM (0) TO (100);
ALTER TABLE billing.lines OWNER TO "Nobody Here";
CREATE TABLE "Old Books".lines (id int PRIMARY KEY, state text);
CREATE TABLE public.taxes (line int, label text);
CREATE VIEW public.states AS SELECT id, state FROM billing.lines;
COPY billing.lines_low (id, state) FROM stdin;
1	open
\.
COPY public.taxes (line, label) FROM stdin;
1	it's; été
1	\N
\.
SELECT pg_catalog.setval('public.notes_id_seq', 40, true);
ALTER TABLE public.taxes ADD FOREIGN KEY (line) REFERENCES billing.lines ON DELETE CASCADE;
CREATE TRIGGER note AFTER UPDATE OR DELETE ON billing.lines
    FOR EACH ROW EXECUTE FUNCTION public.note();
ALTER TABLE public.taxes ENABLE ROW LEVEL SECURITY;
ALTER TABLE ONLY public.taxes FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON public.taxes TO nobody_here USING (false);
GRANT SELECT ON TABLE billing.lines TO nobody_here;
REVOKE ALL ON SCHEMA public FROM nobody_here;
ALTER DEFAULT PRIVILEGES FOR ROLE nobody_here GRANT SELECT ON TABLES TO nobody_here;
\unrestrict abc
SET search_path TO "$user", "Old Books", public;
"""
MANY = "".join(f"CREATE TABLE public.spare_{n} (id serial PRIMARY KEY);\n" for n in range(220))
SCRIPT = """
    from pathlib import Path
    from racekit import Change, Scenario, Sent

    scenario = Scenario(Path("dump.sql"), "INSERT INTO lines VALUES (1, 'closed')")

    @scenario.request
    def pay(db, enqueue):
        assert db.execute("TABLE lines").fetchall() == [(1, "closed")]
        assert db.execute("SELECT label FROM taxes").fetchall() == [("it's; été",), (None,)]
        db.execute("UPDATE billing.lines SET state = 'paid' WHERE state = 'open'")
        assert db.execute("TABLE notes").fetchall() == [(41, "UPDATE")]
        db.execute("UPDATE lines SET state = 'paid'")
        enqueue(work, 1)

    @scenario.job(depends_on=Change("billing.lines", "state", to="paid"), effects=[Sent("mail")])
    def work(job, key):
        if job.read.execute("SELECT state FROM states").fetchone() == ("paid",):
            job.send("mail")
"""
ROLES_AND_DATABASES = """
    SELECT rolname FROM pg_roles UNION SELECT datname FROM pg_database WHERE datname !~ '^racekit_'
"""


@pytest.fixture
def load(tmp_path, server, scratch):
    """It asks for `scratch`, so that a DSN into that database stays good until the end."""
    with ExitStack() as stack:

        def open_on(dump, dsn=None):
            (tmp_path / "dump.sql").write_bytes(dump if isinstance(dump, bytes) else dump.encode())
            (tmp_path / "pay.py").write_text(textwrap.dedent(SCRIPT), encoding="utf-8")
            on = stack.enter_context(open_server(dsn)) if dsn else server
            return stack.enter_context(open_experiment(scripts.load(str(tmp_path / "pay.py")), on))

        yield open_on


@pytest.fixture
def admin(scratch):
    if not scratch.throwaway:
        pytest.skip("Makes roles, so it needs a throwaway server")
    with scratch.connect(autocommit=True) as connection:
        connection.execute("DROP ROLE IF EXISTS shop_admin")
        yield connection


def dsn_of_a_role(admin, rights):
    role, info = f"role_{secrets.token_hex(4)}", admin.info
    admin.execute(f"CREATE ROLE {role} LOGIN {rights} PASSWORD 'secret'")
    admin.execute(f"GRANT CREATE ON DATABASE {info.dbname} TO {role}")
    where = {"host": info.host, "port": info.port, "dbname": info.dbname}
    return make_conninfo(user=role, password="secret", **where)


def assert_early_until_fixed(experiment):
    outcome = experiment.explore(STRATEGIES["direct"])
    assert (outcome.problem, outcome.anomalies) == (None, [Kind.EARLY])
    assert experiment.explore(STRATEGIES["pg-queue"]).status is ExitStatus.NOTHING_FOUND


@pytest.mark.parametrize(
    "dump", [DUMP, "\ufeff" + DUMP.replace("\n", "\r\n")], ids=["plain", "saved-on-windows"]
)
def test_a_dump_is_loaded_and_put_back_before_each_order(load, dump):
    assert_early_until_fixed(load(dump))


def test_a_dump_is_loaded_again_after_a_script_alters_its_tables(load):
    experiment = load(DUMP)
    drop = "DROP TABLE taxes"
    experiment.env.reach(drop)
    experiment.env.observer.execute(drop)
    assert_early_until_fixed(experiment)


def test_of_many_tables_only_the_written_ones_are_put_back(load):
    experiment = load(DUMP + MANY)
    assert_early_until_fixed(experiment)
    assert experiment.env.tables.in_use() == ["notes", "billing.lines_low", "lines", "taxes"]
    observer = experiment.env.observer
    for _ in range(2):
        assert observer.execute("INSERT INTO spare_7 DEFAULT VALUES RETURNING id").fetchone() == (
            1,
        )
        experiment.env.reset(STRATEGIES["direct"])


@pytest.mark.parametrize("rights", ["SUPERUSER", "CREATEDB"])
def test_a_users_server_gets_no_role_or_database(load, admin, rights):
    dsn = dsn_of_a_role(admin, rights)
    before = set(admin.execute(ROLES_AND_DATABASES))
    assert_early_until_fixed(load(DUMP, dsn))
    assert set(admin.execute(ROLES_AND_DATABASES)) == before


@pytest.mark.parametrize(
    "sql", ["DO $$ BEGIN CREATE ROLE shop_admin; END $$; COMMIT;", "COPY notes FROM '/no/file';"]
)
def test_what_cannot_be_left_out_is_refused_on_a_users_server(load, admin, sql):
    dsn = dsn_of_a_role(admin, "SUPERUSER")
    before = set(admin.execute(ROLES_AND_DATABASES))
    with pytest.raises(ScriptError, match=r"your server's .* no --dsn"):
        load(DUMP + sql, dsn)
    assert set(admin.execute(ROLES_AND_DATABASES)) == before


def test_plain_names_work_in_a_scratch_schema(shop, admin):
    admin.execute("CREATE TABLE public.orders AS SELECT 'precious' AS note")
    script = shop(setup=MANY.replace("public.", "")).env.script
    with open_server(dsn_of_a_role(admin, "")) as theirs, open_experiment(script, theirs) as shared:
        assert shared.env.scratch.shared
        assert_early_until_fixed(shared)
    assert admin.execute("TABLE public.orders").fetchall() == [("precious",)]


def test_a_dump_is_refused_in_a_scratch_schema(load, admin):
    with pytest.raises(ScriptError, match=r"outside it .* a role that can create a database"):
        load(DUMP, dsn_of_a_role(admin, ""))


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        ("\n\\i other.sql\n", r"line 2 of dump.sql has \\i, which only psql can run"),
        ("COPY t FROM stdin;\n1\n", "Is the file cut short"),
        (b"PGDMP\x01\x0e\x00", "--format=plain"),
        ("SELECT 1;".encode("utf-16"), "not SQL in UTF-8"),
        (
            "CREATE EXTENSION shapes;\n\nCREATE TABLE t (\n  s shape\n);",
            r'(?s)"shape" does not exist.*line 4 of dump.sql: s shape.*install the extension',
        ),
    ],
)
def test_a_file_that_cannot_be_loaded_gets_the_next_step(load, dump, message):
    with pytest.raises(ScriptError, match=message):
        load(dump)


def test_semicolons_that_end_no_statement():
    statements = [
        r"""SELECT 'a;', E'\';', "b;", $x$ $$; $x$ /* ; /* ; */ ; */ AS a$b$""",
        "CREATE RULE r AS ON DELETE TO t DO (SELECT 1; SELECT 2)",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END",
        "SELECT 2",
    ]
    assert [one.sql for one in split("; -- it's\n".join(statements), "")] == statements
