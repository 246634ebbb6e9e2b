"""The servers that hold copies of PostgreSQL databases: the user's own, or a throwaway one."""

from __future__ import annotations

import itertools
from contextlib import ExitStack, suppress

from racekit.postgres import binaries, names
from racekit.postgres.account import SystemAccount
from racekit.postgres.cluster import CLUSTER_SUFFIX, Cluster
from racekit.postgres.signals import uninterrupted
from racekit.postgres.workspace import workspace
from racekit.prove.databases import CannotProve, Database, SideConnection, quoted

# The application's own limits are not meant for a copy, or for a session that only waits.
_SETTINGS = """
    SELECT set_config(name, wanted, false)
    FROM (VALUES ('statement_timeout', '10min'), ('lock_timeout', '60s'),
                 ('idle_session_timeout', '0')) AS settings (name, wanted)
    JOIN pg_settings USING (name)
"""
_OWN_DATABASES = "SELECT datname FROM pg_database WHERE pg_has_role(datdba, 'USAGE')"


class CopyServer:
    """A server that holds this run's copies. It drops only those, and those of killed runs."""

    def __init__(self, database: Database, *, throwaway: bool = False) -> None:
        self.throwaway = throwaway
        self._run = names.new_run()
        self._numbers = itertools.count(1)
        self._made: set[str] = set()
        # Other runs take this connection, by its name, as the sign that this run is alive.
        signed = database.changed(application_name=self._run)
        try:
            # Connect elsewhere if possible: a session on the user's database blocks copying it.
            self.admin = SideConnection(signed.changed(dbname="postgres"))
        except Exception:
            self.admin = SideConnection(signed)
        self._database = database
        self.admin.ask(_SETTINGS)
        self._drop_abandoned()

    def database(self, name: str) -> Database:
        return self._database.changed(dbname=name)

    def create(self, options: str) -> str:
        name = names.scratch_name(self._run, next(self._numbers))
        self._made.add(name)
        self.admin.ask(f"CREATE DATABASE {quoted(name)} {options}")
        return name

    def drop(self, name: str) -> None:
        # What cannot be dropped now is abandoned, and so left to the next run.
        with suppress(Exception):
            self.admin.ask(f"DROP DATABASE IF EXISTS {quoted(name)} WITH (FORCE)")
            self._made.discard(name)

    def close(self) -> None:
        # A throwaway server takes its databases with it.
        if not self.throwaway:
            for name in tuple(self._made):
                self.drop(name)
        self.admin.close()

    def _drop_abandoned(self) -> None:
        databases = self.admin.ask(_OWN_DATABASES)
        live = {name for (name,) in self.admin.ask("SELECT application_name FROM pg_stat_activity")}
        for (name,) in databases:
            if names.is_abandoned(name, live):
                self.drop(name)


def start_throwaway(exits: ExitStack) -> CopyServer:
    installed = binaries.find_installed()
    if (bindir := installed or binaries.find_embedded()) is None:
        raise CannotProve("no PostgreSQL server is installed here to hold a copy")
    account = SystemAccount.for_server()
    with uninterrupted():
        directory = exits.enter_context(workspace(account))
    programs = installed or binaries.embedded_within_reach(bindir, account, directory)
    cluster = Cluster(programs, directory / f"copies{CLUSTER_SUFFIX}", account)
    exits.callback(cluster.stop)
    cluster.create()
    cluster.start()
    # The empty values set aside what the application's environment says of its own server.
    plain = {"hostaddr": "", "options": "", "channel_binding": "prefer"}
    host = CopyServer(Database.on_postgres(cluster.params | plain), throwaway=True)
    exits.callback(host.close)
    return host
