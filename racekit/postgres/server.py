"""Make and drop scratch databases and schemas, where a run may change tables, on a server."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier

from racekit.errors import RacekitError
from racekit.postgres import dsn, names
from racekit.postgres.binaries import OLDEST_VERSION
from racekit.postgres.signals import cleanup_stack, uninterrupted

# Signals wait for these statements, so they need a bound. The session itself must never time out.
ADMIN_SETTINGS = """
    SELECT set_config(name, wanted, false)
    FROM (VALUES ('statement_timeout', '60s'), ('lock_timeout', '10s'),
                 ('idle_session_timeout', '0')) AS settings (name, wanted)
    JOIN pg_settings USING (name)
"""
CREATE_DATABASE = "CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C'"
OWN_SCRATCHES = """
    SELECT datname, false FROM pg_database
    WHERE starts_with(datname, 'racekit_') AND pg_has_role(datdba, 'USAGE')
    UNION ALL
    SELECT nspname, true FROM pg_namespace
    WHERE starts_with(nspname, 'racekit_') AND pg_has_role(nspowner, 'USAGE')
"""
END_CONNECTIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE starts_with(application_name, %s)
"""
SCHEMA_IN_OWN_DATABASE = "racekit"


@dataclass(frozen=True)
class Psql:
    """Builds the command that opens psql on a scratch, with no password in it."""

    workspace: Path
    hidden_variables: Sequence[str]
    bindir: Path | None = None

    def command(self, params: Mapping[str, str]) -> str:
        shown = {name: value for name, value in params.items() if name not in dsn.SECRET_PARAMS}
        # The user's other shell is likely to have the variables that this one had.
        unset = list(self.hidden_variables)
        if password := params.get("password"):
            shown["passfile"] = str(self._write_passfile(password))
            if "PGPASSWORD" in os.environ:
                unset.append("PGPASSWORD")
        prefix = ["env", *(f"-u{name}" for name in unset)] if unset else []
        return shlex.join([*prefix, self._program(), make_conninfo("", **shown)])

    def _program(self) -> str:
        if self.bindir is None or shutil.which("psql"):
            return "psql"
        return shutil.which("psql", path=self.bindir) or "psql"

    def _write_passfile(self, password: str) -> Path:
        path = self.workspace / "pgpass"
        path.touch(mode=0o600)
        escaped = password.replace("\\", "\\\\").replace(":", "\\:")
        path.write_text(f"*:*:*:*:{escaped}\n", encoding="utf-8")
        return path


class Scratch:
    """A database of racekit's own or, when `shared`, a schema in the user's database."""

    def __init__(
        self, name: str, server: Mapping[str, str], psql: Psql, *, shared: bool, throwaway: bool
    ) -> None:
        self.name = name
        self.shared = shared
        self.throwaway = throwaway
        """Whether the whole server is racekit's, and ends with the run."""
        self.schema = name if shared else SCHEMA_IN_OWN_DATABASE
        self.search_path = [self.schema]
        """Of the connections that are made from now on."""
        self._psql, self._server = psql, server

    @property
    def _params(self) -> dict[str, str]:
        path = ",".join(map(_as_option, self.search_path))
        return {
            **self._server,
            "dbname": self._server["dbname"] if self.shared else self.name,
            "options": f"{self._server.get('options', '')} -csearch_path={path}".strip(),
            # In a shared database, this is how the connections to end at the drop are known.
            "application_name": self.name,
        }

    def __repr__(self) -> str:
        return f"Scratch({self.name!r}, shared={self.shared})"

    @property
    def conninfo(self) -> str:
        """For other clients. It holds the password, so never print it."""
        return make_conninfo("", **self._params)

    @property
    def psql_command(self) -> str:
        return self._psql.command(self._params)

    def connect(self, **kwargs: Any) -> psycopg.Connection[Any]:
        """Connect with the options of psycopg.connect, which add to the scratch's own."""
        params = self._params
        if label := kwargs.pop("application_name", None):
            params["application_name"] += f" {label}"
        if options := kwargs.pop("options", None):
            params["options"] = f"{options} {params['options']}"
        return dsn.connect(params, **kwargs)


def _as_option(schema: str) -> str:
    if re.fullmatch(r"[a-z_][a-z0-9_]*", schema):
        return schema
    return re.sub(r"[\s\\]", r"\\\g<0>", Identifier(schema).as_string())


class Server:
    """A running PostgreSQL. `origin` completes the description; `spare` is a database to use up."""

    def __init__(
        self,
        params: Mapping[str, str],
        psql: Psql,
        origin: str,
        spare: str | None = None,
        start_standby: Callable[[], Mapping[str, str]] | None = None,
        *,
        throwaway: bool = False,
    ) -> None:
        self._throwaway = throwaway
        self._start_standby = cache(start_standby) if start_standby else None
        self._psql = psql
        self._spares = [spare] if spare else []
        self._numbers = itertools.count(1)
        self._run = names.new_run()
        params = {"connect_timeout": str(dsn.CONNECT_SECONDS), **params, "client_encoding": "UTF8"}
        # Other runs take this connection, by its name, as the sign that this run is alive.
        self._admin = dsn.connect(params, autocommit=True, application_name=self._run)
        info = self._admin.info
        # Of several hosts or addresses, scratches must reach the one that answered.
        reached = {"host": info.host, "hostaddr": info.hostaddr, "port": str(info.port)}
        reached |= {"dbname": info.dbname, "password": info.password}
        self._params = params | {name: value for name, value in reached.items() if value}
        major, minor = divmod(info.server_version, 10_000)
        self.description = f"PostgreSQL {major}.{minor}, {origin}"
        if major < OLDEST_VERSION:
            self.close()
            raise RacekitError(
                f"racekit needs PostgreSQL {OLDEST_VERSION} or later, and this is {major}. "
                "Give --dsn a newer server, or leave it out."
            )
        self._admin.execute(ADMIN_SETTINGS)

    def close(self) -> None:
        self._admin.close()

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        """An empty scratch, dropped on exit together with any connection still open on it."""
        name = names.scratch_name(self._run, next(self._numbers))
        with cleanup_stack() as stack:
            with uninterrupted():
                scratch = self._create_database(name) or self._create_schema(name)
                stack.callback(self._drop, name, shared=scratch.shared)
            yield scratch

    def standby(self) -> Mapping[str, str] | None:
        """How to reach a streaming replica, started at the first call. None if there is no way."""
        return {**self._params, **self._start_standby()} if self._start_standby else None

    def drop_abandoned(self) -> None:
        """Drop the scratches of runs that are no longer connected."""
        scratches = self._admin.execute(OWN_SCRATCHES).fetchall()
        sessions = self._admin.execute("SELECT application_name FROM pg_stat_activity")
        live = {name for (name,) in sessions}
        for name, shared in scratches:
            if names.is_abandoned(name, live):
                # Another run's remains are no reason for this one to fail.
                with suppress(RacekitError):
                    self._drop(name, shared=shared)

    def _create_database(self, name: str) -> Scratch | None:
        try:
            if self._spares:
                # A rename costs next to nothing, where CREATE DATABASE copies megabytes.
                self._execute("ALTER DATABASE {} RENAME TO {}", self._spares.pop(), name)
            else:
                self._execute(CREATE_DATABASE, name)
        except psycopg.Error:
            return None
        scratch = Scratch(name, self._params, self._psql, shared=False, throwaway=self._throwaway)
        try:
            with scratch.connect() as connection:
                connection.execute(SQL("CREATE SCHEMA {}").format(Identifier(scratch.schema)))
        except (RacekitError, psycopg.Error):
            # pg_hba.conf may admit the role to named databases only.
            self._drop(name, shared=False)
            return None
        return scratch

    def _create_schema(self, name: str) -> Scratch:
        try:
            self._execute("CREATE SCHEMA {}", name)
        except psycopg.Error as error:
            raise RacekitError(
                f"Cannot create a scratch database or schema: {error}\n"
                "Use a writable server and a role with CREATEDB, or with CREATE on the database. "
                "With no --dsn or RACEKIT_DSN, racekit starts a server of its own."
            ) from None
        return Scratch(name, self._params, self._psql, shared=True, throwaway=self._throwaway)

    def _drop(self, name: str, *, shared: bool) -> None:
        try:
            if shared:
                self._admin.execute(END_CONNECTIONS, [name])
                self._execute("DROP SCHEMA IF EXISTS {} CASCADE", name)
            else:
                self._execute("DROP DATABASE IF EXISTS {} WITH (FORCE)", name)
        except psycopg.Error as error:
            raise RacekitError(
                f"Cannot drop the scratch {name}: {error}\nThe next run on this server removes it."
            ) from None

    def _execute(self, statement: str, *identifiers: str) -> None:
        self._admin.execute(SQL(statement).format(*map(Identifier, identifiers)))
