"""Copies a PostgreSQL database once, and then makes a working copy of that for each run.

The quick way is CREATE DATABASE on the user's server. If the database is in use, or the role may
not do that, pg_dump reads it into that server or into a throwaway one.
"""

from __future__ import annotations

import itertools
import os
import re
import subprocess
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from racekit.postgres import binaries, names
from racekit.postgres.cluster import start_cluster
from racekit.prove.copies import sources
from racekit.prove.copies.sources import Identity, SourceDatabase
from racekit.prove.databases import CannotProve, Database, SideConnection, quoted

_SEQUENCES = """
    SELECT format('%I.%I', schemaname, sequencename), last_value FROM pg_sequences
    WHERE last_value IS NOT NULL
"""
_ADVANCE = """
    SELECT setval(name, value) FROM unnest(%s::text[], %s::bigint[]) AS used (name, value)
    WHERE has_sequence_privilege(to_regclass(name), 'UPDATE')
"""
# The application's own limits are not meant for a copy, or for a session that only waits.
_ADMIN_SETTINGS = """
    SELECT set_config(name, wanted, false)
    FROM (VALUES ('statement_timeout', '10min'), ('lock_timeout', '60s'),
                 ('idle_session_timeout', '0')) AS settings (name, wanted)
    JOIN pg_settings USING (name)
"""
_OWN_DATABASES = "SELECT datname FROM pg_database WHERE pg_has_role(datdba, 'USAGE')"


class Route(NamedTuple):
    """What to change in a connection to the user's database, so that it reaches the copy."""

    params: Mapping[str, str]
    settings: Mapping[str, str]
    """Defaults that the user's database gives a session. The application's own override them."""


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
        self.admin.ask(_ADMIN_SETTINGS)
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


def _start_throwaway(exits: ExitStack) -> CopyServer:
    installed = binaries.find_installed()
    if (bindir := installed or binaries.find_embedded()) is None:
        raise CannotProve("no PostgreSQL server is installed here to hold a copy")
    cluster, _ = start_cluster(exits, bindir, embedded=not installed)
    # The empty values set aside what the application's environment says of its own server.
    plain = {"hostaddr": "", "options": "", "channel_binding": "prefer"}
    host = CopyServer(Database.on_postgres(cluster.params | plain), throwaway=True)
    exits.callback(host.close)
    return host


class _Master:
    """The first copy of a database, which nothing connects to."""

    def __init__(self, host: CopyServer, name: str, owner: str) -> None:
        self.host = host
        self.working_copy: str | None = None
        self._options = f"TEMPLATE {quoted(name)}" + f" OWNER {quoted(owner)}" * host.throwaway
        self._sequences: dict[str, int] = {}

    def lend(self) -> str:
        if self.working_copy is None:
            name = self.host.create(self._options)
            with closing(SideConnection(self.host.database(name))) as copy:
                # A pooler can send any name to the one database that it was set up for.
                if copy.ask("SELECT current_database()::text") != [(name,)]:
                    raise CannotProve("a pooler is in the way. Connect to PostgreSQL directly")
                copy.ask(_ADVANCE, list(self._sequences), list(self._sequences.values()))
            self.working_copy = name
        return self.working_copy

    def take_back(self) -> None:
        name, self.working_copy = self.working_copy, None
        if name:
            # The application's caches outlive a copy, so the next one must not reuse an id.
            with suppress(Exception), closing(SideConnection(self.host.database(name))) as copy:
                self._sequences.update(copy.ask(_SEQUENCES))
            self.host.drop(name)


class PostgresCopies:
    def __init__(self, exits: ExitStack, folder: Callable[[], Path]) -> None:
        self._exits, self._folder = exits, folder
        self._hosts: dict[tuple[str, str], CopyServer] = {}
        self._masters: dict[Identity, _Master | CannotProve] = {}
        self._routes: dict[Database, Route] = {}

    @property
    def servers(self) -> set[str]:
        return {identity.server for identity in tuple(self._masters)}

    def holds(self, name: str) -> bool:
        return any(master.working_copy == name for master in self._made())

    def keep(self, database: Database) -> None:
        """Copy it now, for later runs."""
        self._master_of(database, on_known_server=False)

    def route(self, database: Database, *, on_known_server: bool) -> Route | None:
        """The way to the database's copy. None if it is unreachable: the driver reports that."""
        if database not in self._routes:
            if (found := self._master_of(database, on_known_server=on_known_server)) is None:
                return None
            master, user, settings = found
            params = {"dbname": master.lend()}
            if master.host.throwaway:
                params = dict(master.host.database(params["dbname"]).params) | {"user": user}
                del params["options"]
                master.host.admin.ask(f"ALTER ROLE {quoted(user)} PASSWORD '{params['password']}'")
            self._routes[database] = Route(params, settings)
        return self._routes[database]

    def forget_routes(self) -> None:
        """Forget the known routes, since a name may now stand for another database."""
        self._routes.clear()

    def discard_changes(self) -> None:
        self.forget_routes()
        for master in self._made():
            master.take_back()

    def _made(self) -> list[_Master]:
        return [master for master in tuple(self._masters.values()) if isinstance(master, _Master)]

    def _master_of(
        self, database: Database, *, on_known_server: bool
    ) -> tuple[_Master, str, dict[str, str]] | None:
        try:
            connection = SideConnection(database)
        except CannotProve:
            raise
        except Exception:
            return None
        with closing(connection):
            identity, settings = sources.identify(connection), sources.settings_of(connection)
            if on_known_server and identity.server not in self.servers:
                raise CannotProve(
                    f"a job connects to {connection.database.name}, on a server that the test "
                    "does not use. Mock that call, or use that database earlier in the test"
                )
            source = None if identity in self._masters else sources.examine(connection)
        user = dict(connection.database.params)["user"]
        if source:
            try:
                self._masters[identity] = self._copy(source, (identity.server, user))
            except CannotProve as obstacle:
                self._masters[identity] = obstacle
        if isinstance(master := self._masters[identity], CannotProve):
            raise CannotProve(str(master))
        return master, user, settings

    def _copy(self, source: SourceDatabase, account: tuple[str, str]) -> _Master:
        name, reasons = source.database.name, []
        if not source.may_create:
            reasons.append("its role may not create a database")
        elif account not in self._hosts:
            self._hosts[account] = CopyServer(source.database)
            self._exits.callback(self._hosts[account].close)
        host = self._hosts.get(account)
        if host and source.can_be_template:
            try:
                return _Master(host, host.create(f"TEMPLATE {quoted(name)}"), source.owner)
            except Exception as error:
                reasons.append(_first_line(error))
        elif host:
            reasons.append("another session is connected to it")
        try:
            bindir, dump = self._dump(source)
            if host:
                # The role may lack the right to make an extension, or an object of another role.
                with suppress(Exception):
                    return _restore(bindir, dump, source, host)
            for statement in source.roles:
                # Some of them are there already.
                with suppress(Exception):
                    self._throwaway.admin.ask(statement)
            return _restore(bindir, dump, source, self._throwaway)
        except Exception as error:
            reasons.append(_first_line(error))
        raise CannotProve(
            f"racekit works only on a private copy of {name}, and could not make one: "
            f"{', and '.join(reasons)}. Give the tests a database that their role owns and "
            f"nothing else is connected to, and that role CREATEDB; or install PostgreSQL "
            f"{source.version} on this machine"
        )

    @cached_property
    def _throwaway(self) -> CopyServer:
        return _start_throwaway(self._exits)

    def _dump(self, source: SourceDatabase) -> tuple[Path, Path]:
        if (bindir := binaries.find_dump_programs(source.version)) is None:
            raise CannotProve(f"no pg_dump of version {source.version} or later was found")
        dump = self._folder() / "dump"
        # A subscription in the copy would take changes from the real one's slot.
        options = ["--format=custom", "--compress=0", "--no-sync", "--no-subscriptions"]
        options += ["--no-publications", "--no-tablespaces", "--lock-wait-timeout=10s"]
        if source.scratch_schema:
            options.append(f"--schema={source.scratch_schema}")
        _run(bindir / "pg_dump", source.database, *options, f"--file={dump}")
        return bindir, dump


def _restore(bindir: Path, dump: Path, source: SourceDatabase, host: CopyServer) -> _Master:
    empty = f"TEMPLATE template0 {source.encoding}"
    try:
        name = host.create(f"{empty} {source.locale}")
    except Exception:
        # This machine does not have the locale of the user's server.
        name = host.create(empty)
    options = ["--single-transaction", "--no-tablespaces", "--no-comments", str(dump)]
    _run(bindir / "pg_restore", host.database(name), *options)
    return _Master(host, name, source.owner)


def _run(program: Path, database: Database, *arguments: str) -> None:
    params = dict(database.params)
    # Anyone on the machine can read a command line.
    secret = {"PGPASSWORD": params.pop("password")} if "password" in params else {}
    conninfo = " ".join(
        "{}='{}'".format(name, re.sub(r"(['\\])", r"\\\1", value)) for name, value in params.items()
    )
    done = subprocess.run(
        [program, "--no-password", f"--dbname={conninfo}", *arguments],
        env=os.environ | secret,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        raise CannotProve(next(iter(errors), f"{program.name} failed"))


def _first_line(error: Exception) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split())
