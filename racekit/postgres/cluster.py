"""Create, start and stop a throwaway cluster."""

import os
import secrets
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from racekit.errors import RacekitError
from racekit.postgres.account import SystemAccount
from racekit.postgres.binaries import embedded_within_reach
from racekit.postgres.signals import uninterrupted
from racekit.postgres.workspace import abandoned_workspaces, enter_workspace, locked, remove

CLUSTER_SUFFIX = ".cluster"
POLL_SECONDS = 0.002
START_SECONDS = 60
STOP_SECONDS = 20
PORT = "5432"  # Only the socket's name: nothing listens on TCP.
SUPERUSER = "postgres"
THROWAWAY_SETTINGS = {
    "fsync": "off",
    "full_page_writes": "off",
    "synchronous_commit": "off",
    "autovacuum": "off",
    "jit": "off",
}
# A reader that is in the way of replay is cancelled, and never waited for.
STANDBY_SETTINGS = {"max_standby_streaming_delay": "0", "hot_standby_feedback": "on"}


class Cluster:
    """One server, with its data, socket and log in `home`, which only its account can enter."""

    def __init__(self, bindir: Path, home: Path, account: SystemAccount) -> None:
        self._bindir = bindir
        self._home = home
        self._account = account
        self._password = secrets.token_hex(16)
        self._process: subprocess.Popen[bytes] | None = None
        # Beside `home`, since root must not write into a directory that another account controls.
        self._log = home.with_suffix(".log")

    @property
    def params(self) -> dict[str, str]:
        host = str(self._home)
        return {"host": host, "port": PORT, "user": SUPERUSER, "password": self._password}

    def create(self) -> None:
        self._home.mkdir(mode=0o700)
        (self._home / "password").write_text(self._password)
        self._account.hand_over(self._home)
        initdb = self._spawn(
            "initdb",
            f"--username={SUPERUSER}",
            "--auth=scram-sha-256",
            "--pwfile=password",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        if initdb.wait() != 0:
            raise self._failure("initdb failed")

    def start_standby(self, exits: ExitStack) -> dict[str, str]:
        """Start a copy as this server's streaming replica, and return how to reach it."""
        home = self._home.with_name(f"standby{CLUSTER_SUFFIX}")
        standby = Cluster(self._bindir, home, self._account)
        exits.callback(standby.stop)
        home.mkdir(mode=0o700)
        self._account.hand_over(home)
        standby._password = self._password
        where = [f"--host={self._home}", f"--port={PORT}", f"--username={SUPERUSER}"]
        how = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        if standby._spawn("pg_basebackup", *where, *how, PGPASSWORD=self._password).wait() != 0:
            raise standby._failure("pg_basebackup failed")
        standby.start(THROWAWAY_SETTINGS | STANDBY_SETTINGS)
        return standby.params

    def start(self, settings: Mapping[str, str] = THROWAWAY_SETTINGS) -> None:
        private = {
            "listen_addresses": "",
            "port": PORT,
            "unix_socket_directories": f'"{self._home}"',
            # Files in the data directory go with it; those in /dev/shm would outlive a SIGKILL.
            "dynamic_shared_memory_type": "mmap",
        }
        options = [f"--{name}={value}" for name, value in {**settings, **private}.items()]
        postgres = self._spawn("postgres", *options)
        deadline = time.monotonic() + START_SECONDS
        while "ready" not in _pid_file(self._home):
            if postgres.poll() is not None or time.monotonic() > deadline:
                raise self._failure("PostgreSQL did not start")
            time.sleep(POLL_SECONDS)

    def stop(self) -> None:
        if self._process is not None:
            if not halt(self._home):
                self._process.kill()
            self._process.wait()

    def _spawn(self, program: str, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PG")
        }
        try:
            with uninterrupted(), locked(self._home) as lock, self._log.open("ab") as log:
                self._process = subprocess.Popen(
                    [self._bindir / program, "-D", self._home / "data", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self._home,
                    # A fixed zone spares initdb a search through every zone file.
                    env=environment | {"LC_ALL": "C", "TZ": "UTC"} | variables,
                    # Every server process inherits the lock, which is how halt() sees them.
                    pass_fds=[lock],
                    # Ctrl-C is for racekit, which stops the server when it has finished with it.
                    start_new_session=True,
                    **self._account.popen_options,
                )
        except OSError as error:
            raise self._failure(f"Cannot run {program} ({error})") from error
        return self._process

    def _failure(self, what: str) -> RacekitError:
        last_lines = self._log.read_text(errors="replace").strip().splitlines()[-6:]
        advice = "Pick another source with --postgres, or pass --dsn."
        return RacekitError("\n".join([f"{what}, from {self._bindir}:", *last_lines, advice]))


def start_cluster(exits: ExitStack, bindir: Path, *, embedded: bool) -> tuple[Cluster, Path]:
    """A running cluster and its workspace, which both end with `exits`."""
    account = SystemAccount.for_server()
    directory = enter_workspace(exits, account)
    programs = embedded_within_reach(bindir, account, directory) if embedded else bindir
    cluster = Cluster(programs, directory / f"main{CLUSTER_SUFFIX}", account)
    exits.callback(cluster.stop)
    cluster.create()
    cluster.start()
    return cluster, directory


def halt(home: Path) -> bool:
    """Shut down at once whatever runs in `home`, whoever started it. True when it has all gone."""
    signalled = False
    deadline = time.monotonic() + STOP_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError), locked(home):
            return True
        pid = next(iter(_pid_file(home)), "")
        # initdb's helpers write a negative pid. They finish by themselves within a moment.
        if pid.isdigit() and not signalled:
            SystemAccount.owning(home).quit(int(pid))
            signalled = True
        time.sleep(POLL_SECONDS)
    return False


def remove_abandoned_workspaces() -> None:
    """Stop the clusters that killed runs have left, and remove those runs' directories."""
    for directory in abandoned_workspaces():
        if all(halt(home) for home in directory.glob(f"*{CLUSTER_SUFFIX}")):
            remove(directory)


def _pid_file(home: Path) -> list[str]:
    """The lines of postmaster.pid: the first is the pid, and the last the server's status."""
    try:
        text = (home / "data" / "postmaster.pid").read_text(errors="replace")
    except OSError:
        return []
    return [line.strip() for line in text.splitlines()]
