"""A throwaway cluster is private, and leaves nothing behind however its run ends."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from racekit.errors import RacekitError
from racekit.postgres.account import SystemAccount
from racekit.postgres.cluster import Cluster
from racekit.postgres.signals import cleanup_stack, unwind_on_termination
from racekit.postgres.sources import open_server


def postmaster_of(run):
    return Path(run.params["host"], "data", "postmaster.pid").read_text().split()[0]


def is_running(pid):
    if Path("/proc/self").exists():
        try:
            # An orphan stays a zombie where the container's first process reaps nothing.
            return "\nState:\tZ" not in Path("/proc", pid, "status").read_text()
        except OSError:
            return False
    return subprocess.run(["ps", "-p", pid], capture_output=True).returncode == 0


@pytest.mark.parametrize(("line", "status"), [("", 0), ("fail", 1)])
def test_nothing_is_left_after_the_run_ends(source, start_run, private_tmp, line, status):
    run = start_run(source)
    postmaster = postmaster_of(run)
    assert is_running(postmaster)
    assert run.finish(line) == status
    assert not is_running(postmaster)
    assert list(private_tmp.iterdir()) == []


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)]
)
def test_nothing_is_left_after_a_signal(source, start_run, private_tmp, number, status):
    run = start_run(source)
    postmaster = postmaster_of(run)
    run.process.send_signal(number)
    assert run.process.wait(timeout=60) == status
    assert not is_running(postmaster)
    assert list(private_tmp.iterdir()) == []


def test_a_signal_during_clean_up_waits_for_it():
    done = []
    with pytest.raises(SystemExit), unwind_on_termination(), cleanup_stack() as stack:
        stack.callback(lambda: (signal.raise_signal(signal.SIGTERM), done.append("all")))
    assert done == ["all"]


def test_the_next_run_removes_only_what_a_killed_run_left(source, start_run, private_tmp):
    live, killed = start_run(source), start_run(source)
    lookalike = private_tmp / "racekit-notes"
    lookalike.mkdir()
    orphan = postmaster_of(killed)
    killed.process.kill()
    killed.process.wait()
    assert is_running(orphan)

    assert start_run(source).finish() == 0

    assert not is_running(orphan)
    assert is_running(postmaster_of(live))
    assert live.finish() == 0
    assert list(private_tmp.iterdir()) == [lookalike]


def test_other_users_have_no_way_in(superuser):
    assert superuser.execute("SHOW listen_addresses").fetchone() == ("",)
    home = Path(superuser.info.host)
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert home.stat().st_uid != 0
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(superuser.info.dsn, password="a guess")


def test_the_environment_neither_chooses_nor_breaks_it(source, monkeypatch, tmp_path):
    variables = {
        "DATABASE_URL": f"postgresql:///absent?host={tmp_path}",
        "PGHOST": str(tmp_path),
        "PGHOSTADDR": "not an address",
        "PGPORT": "none",
        "PGSERVICE": "absent",
        "PGOPTIONS": "-cdefault_transaction_read_only=on",
        "PGDATABASE": "absent",
        "PGUSER": "absent",
        "PGPASSWORD": "wrong",
        "PGSSLMODE": "nonsense",
        "PGTZ": "Nowhere/Land",
        "PGDATA": str(tmp_path),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    shell_environment = dict(os.environ)
    with open_server(source=source) as server, server.scratch() as scratch:
        with scratch.connect() as connection:
            connection.execute("CREATE TABLE notes AS SELECT 'seen from psql'")
        command = scratch.psql_command
        assert conninfo_to_dict(scratch.conninfo)["password"] not in command + repr(scratch)
        pasted = f"{command} -XAtwc 'TABLE notes'"
        output = subprocess.check_output(pasted, shell=True, env=shell_environment, text=True)
        assert output == "seen from psql\n"
    assert dict(os.environ) == shell_environment


def test_a_failed_initdb_is_quoted(private_tmp):
    initdb = private_tmp / "initdb"
    initdb.write_text("#!/bin/sh\necho no space left >&2\nexit 1\n")
    initdb.chmod(0o755)
    cluster = Cluster(private_tmp, private_tmp / "home", SystemAccount.for_server())
    with pytest.raises(RacekitError, match=r"initdb failed.*\nno space left"):
        cluster.create()
