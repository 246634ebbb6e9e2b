"""Proofs and `race` on a database and on files that are somebody's, judged from the outside."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from racekit.postgres import binaries, names
from racekit.postgres.sources import open_server
from racekit.prove.copies.privacy import open_copies
from racekit.prove.databases import CannotProve, Database

PROJECT = Path(__file__).parent / "projects" / "bank"
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


class Bank:
    def __init__(self, scratch, folder):
        self.scratch, self.folder = scratch, folder
        self.url, self.login = "postgresql+psycopg://", conninfo_to_dict(scratch.conninfo)
        self.environment = {"BANK_MEDIA": str(folder / "media")}
        self.sql((PROJECT / "schema.sql").read_text())
        (folder / "media" / "1").mkdir(parents=True)
        (folder / "media" / "1" / "photo.jpg").write_text("the only copy")

    def sql(self, statement):
        with self.scratch.connect(autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def state(self):
        """With the version of each row, so that one which was put back does not pass."""
        rows = {name: self.sql(f"SELECT xmin, * FROM {name}") for (name,) in self.sql(TABLES)}
        media = sorted((self.folder / "media").rglob("*"))
        files = {path: path.is_file() and path.read_bytes() for path in media}
        return rows, self.sql("SELECT sequencename, last_value FROM pg_sequences"), files

    def copies(self):
        query = "SELECT datname FROM pg_database WHERE datname ~ '^racekit_' ORDER BY 1"
        return [name for (name,) in self.sql(query) if name != self.scratch.name]

    def start(self, *arguments):
        where = {"BANK_URL": self.url, "BANK_LOGIN": json.dumps(self.login)}
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", "-s", "-q", *arguments],
            cwd=PROJECT,
            env=os.environ | where | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def start_proving(self, test):
        report = f"--racekit-json={self.folder / 'report.json'}"
        return self.start("--racekit-prove", "--racekit-mode=report", report, f"tests/{test}")

    def proofs(self, process):
        output, _ = process.communicate()
        assert process.returncode == 0, output
        findings = json.loads((self.folder / "report.json").read_text())["findings"]
        return {finding["job"].rpartition(".")[2]: finding["proof"] for finding in findings}

    def prove(self, test="test_close.py::test_close"):
        before = self.state()
        proofs = self.proofs(self.start_proving(test))
        assert (self.state(), self.copies()) == (before, [])
        return proofs

    @contextmanager
    def paused_after_the_commit(self, test="test_close_and_wait"):
        with self.start_proving(f"test_close.py::{test}") as process:
            assert any("committed" in line for line in process.stdout)
            yield process


@pytest.fixture(scope="module")
def own_server():
    """These tests make roles and count databases, so they share no server."""
    with open_server(source="local" if binaries.find_installed() else "embedded") as server:
        yield server


@pytest.fixture
def bank(own_server, tmp_path):
    with own_server.scratch() as scratch:
        yield Bank(scratch, tmp_path)


@pytest.fixture
def clerk(bank):
    """A role that owns nothing, may not create a database, and may only add to the audit."""
    name = f"clerk_{bank.scratch.name}"
    bank.sql(f"""
        CREATE ROLE {name} LOGIN PASSWORD 'it''s secret';
        GRANT USAGE ON SCHEMA racekit TO {name};
        GRANT ALL ON accounts, letters, accounts_id_seq, letters_id_seq TO {name};
        GRANT SELECT, INSERT ON audit TO {name};
        ALTER DATABASE {bank.scratch.name} SET search_path = racekit, "$user"
    """)
    del bank.login["options"]
    bank.login |= {"user": name, "password": "it's secret"}
    return name


def outcome(proofs):
    return proofs["write_letter"]["outcome"]


def test_race_leaves_everything_as_it_was(bank):
    before = bank.state()
    output, _ = bank.start("races").communicate()
    assert "6 passed" in output, output
    assert (bank.state(), bank.copies()) == (before, [])


def test_a_role_that_may_not_create_a_database_gets_a_throwaway_server(bank, clerk):
    before = bank.state()
    assert outcome(bank.prove()) == "early"
    output, _ = bank.start("races", "-k", "starts_alike").communicate()
    assert "1 passed" in output, output
    assert bank.state() == before


def test_a_database_that_cannot_be_read_whole_is_refused(bank, clerk):
    bank.sql("CREATE TABLE salaries ()")
    proof = bank.prove()["write_letter"]
    assert proof["outcome"] == "cannot-run"
    assert "permission denied for table salaries" in proof["words"]
    assert "CREATEDB" in proof["words"]
    output, _ = bank.start("races", "-k", "starts_alike").communicate()
    assert "race cannot explore this" in output and "1 failed" in output
    assert "secret" not in proof["words"]


def test_what_a_colleague_does_meanwhile_stays(bank):
    with bank.scratch.connect(autocommit=True) as colleague:
        with bank.paused_after_the_commit() as process:
            assert colleague.execute("SELECT DISTINCT status FROM accounts").fetchall() == [
                ("open",)
            ]
            colleague.execute("INSERT INTO letters (status) VALUES ('mine')")
            colleague.execute("CREATE TABLE report ()")
            theirs = bank.state()
            assert outcome(bank.proofs(process)) == "early"
        assert (bank.state(), bank.copies()) == (theirs, [])


def test_the_next_run_drops_the_copies_of_a_killed_one_and_no_others(bank):
    before = bank.state()
    with bank.paused_after_the_commit() as process:
        live = bank.copies()
        assert outcome(bank.proofs(bank.start_proving("test_close.py::test_close"))) == "early"
        assert bank.copies() == live != []
        process.kill()
    assert (bank.state(), bank.copies()) == (before, live)

    lookalike = f"{names.new_run()}_1_00000000"
    bank.sql(f"CREATE DATABASE {lookalike} TEMPLATE template0")
    bank.proofs(bank.start_proving("test_close.py::test_close"))
    assert bank.copies() == [lookalike]
    bank.sql(f"DROP DATABASE {lookalike}")


def test_a_terminated_run_removes_its_copies(bank):
    before = bank.state()
    with bank.paused_after_the_commit() as process:
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert (bank.state(), bank.copies()) == (before, [])


def test_after_ctrl_c_a_fixture_cleans_up_in_the_copy(bank):
    with bank.paused_after_the_commit("test_close_and_interrupt") as process:
        # The copy gave this id to the fixture's account too.
        assert bank.sql("INSERT INTO accounts DEFAULT VALUES RETURNING id") == [(4,)]
        theirs = bank.state()
        process.communicate("\n")
    assert (process.returncode, bank.state(), bank.copies()) == (2, theirs, [])


def test_a_killed_run_leaves_a_sqlite_file_as_it_was(bank):
    file = bank.folder / "production.sqlite3"
    with closing(sqlite3.connect(file)) as db:
        db.executescript(
            "CREATE TABLE accounts AS SELECT 1 AS id, 'open' AS status;"
            "CREATE TABLE letters (status)"
        )
    before, bank.url, bank.login = file.read_bytes(), f"sqlite:///{file}", {}
    with bank.paused_after_the_commit() as process:
        process.kill()
    assert outcome(bank.prove()) == "early"
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "test", ["one_connection", "one_transaction", "bare_connection", "parameters"]
)
def test_a_session_fixture_keeps_to_one_database(bank, test):
    assert outcome(bank.prove(f"test_held.py::test_{test}")) == "early"


def test_psycopg2_is_sent_to_the_copy_too(bank):
    bank.url = "postgresql+psycopg2://"
    assert outcome(bank.prove()) == "early"


def test_a_role_that_a_test_would_roll_back_is_not_committed(bank):
    proof = bank.prove("test_close.py::test_with_a_role")["write_letter"]
    assert (proof["outcome"], "CREATE ROLE" in proof["words"]) == ("cannot-run", True)
    assert bank.sql("SELECT rolname FROM pg_roles WHERE rolname ~ '^teller'") == []


def test_a_copy_that_could_write_to_foreign_tables_is_refused(bank):
    bank.sql("""
        CREATE FOREIGN DATA WRAPPER link; CREATE SERVER head_office FOREIGN DATA WRAPPER link;
        CREATE FOREIGN TABLE customers () SERVER head_office
    """)
    with open_copies() as copies, pytest.raises(CannotProve, match="foreign tables"):
        copies.route(Database.on_postgres(bank.login))


def test_jobs_get_verdicts_without_touching_files(bank, scratch):
    with closing(sqlite3.connect(bank.folder / "media" / "index.db")) as index:
        index.executescript("CREATE TABLE words AS SELECT 'kept'")
    bank.environment["BANK_WAREHOUSE"] = json.dumps(conninfo_to_dict(scratch.conninfo))
    proofs = bank.prove("test_chores.py")
    assert {job: proof["outcome"] for job, proof in proofs.items()} == {
        "removes_a_tree": "phantom",
        "removes_by_an_imported_name": "phantom",
        "removes_on_a_thread": "phantom",
        "removes_in_a_pool": "phantom",
        "overwrites_through_a_link": "phantom",
        "archives": "early",
        "exports": "early",
        "runs_a_program": "phantom",
        "starts_an_interpreter": "phantom",
        "locks_then_reports": "early",
        "keeps_to_itself": "no-difference",
        "consumes_an_upload": "phantom",
        "clears_an_index": "cannot-run",
        "reads_a_warehouse": "cannot-run",
    }, proofs
    assert "moved a file with 'closed'." in proofs["exports"]["words"]
    assert str(bank.folder / "media" / "1") in proofs["removes_a_tree"]["words"]
    assert "a server that the test does not use" in proofs["reads_a_warehouse"]["words"]
