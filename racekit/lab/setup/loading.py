"""Runs a scenario's set-up, which may be a dump from another server, in a scratch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import Connection, errors
from psycopg.sql import SQL, Identifier

from racekit.lab.scenario import ScriptError
from racekit.lab.scripts import Script
from racekit.lab.setup.statements import Statement
from racekit.postgres.server import Scratch


def _shapes(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{'|'.join(patterns)})(?: |$)", re.DOTALL)


_DDL = "(?:create|alter|drop)"
_OWNER = r"alter .* owner to (?:\w+|\".*\")$"
_ROLE = rf"{_DDL} (?:role|user|group)"
_LEFT_OUT = _shapes(
    # The dump's own database and server, and ways to other servers.
    rf"{_DDL} (?:database|tablespace|system|subscription|publication|event trigger|user mapping)",
    r"(?:grant|revoke) .* on (?:database|tablespace|parameter)",
    r"comment on|security label",
    r"set (?:session |local )?(?:role|(?:session )?authorization)",
    r"set (?:client_encoding|default_tablespace)",
    # A dump empties the path because it needs none. The rows that follow it do need one.
    r"select (?:pg_catalog \. )?set_config \( 'search_path' , ''",
)
_LEFT_OUT_ON_A_USERS_SERVER = _shapes(
    _ROLE,
    r"grant (?!.* on ).*",
    r"(?:drop|reassign) owned",
    # These would take away racekit's own rights to the tables.
    _OWNER,
    r"revoke|alter default privileges",
    r"alter table .*(?<! no) force row level security",
)
_SERVER_FILES = _shapes(r"copy (?!.* (?:from stdin|to stdout)).*")
_MAY_FAIL: dict[re.Pattern[str], tuple[type[psycopg.Error], ...]] = {
    # A role or a setting that this server does not have.
    _shapes(_OWNER, r"grant|revoke|alter default privileges|(?:create|alter) policy|set"): (
        errors.UndefinedObject,
    ),
    _shapes(_ROLE): (errors.DuplicateObject, errors.UndefinedObject),
    _shapes("create schema"): (errors.DuplicateSchema,),
    # Many, such as pg_stat_statements, are of no use to a scenario. One that is fails later.
    _shapes("create extension"): (
        errors.FeatureNotSupported,
        errors.UndefinedFile,
        errors.InsufficientPrivilege,
    ),
}
_COMMIT = _shapes("commit|end")
_CHANGES_SCHEMA = _shapes(_DDL)
_SCHEMA_OWNER = re.compile(r"(create schema (?:if not exists )?\S+) authorization \S+$")
# One transaction can lock only some thousands of tables and indexes.
_DDL_IN_A_TRANSACTION = 200
_SERVER_CHANGES = """
    SELECT relname FROM pg_class
    WHERE relisshared AND relkind = 'r' AND relname <> 'pg_shdepend'
      AND pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
          + pg_stat_get_xact_tuples_deleted(oid) > 0
"""
_PATH = "SELECT current_setting('search_path'), current_schemas(false)::text[]"


def load(script: Script, parts: Sequence[Sequence[Statement]], scratch: Scratch) -> None:
    """Run the set-up on a connection of its own, so that its settings end with it."""
    with scratch.connect(options="-cstatement_timeout=0 -csynchronous_commit=off") as connection:
        loader = _Loader(script, scratch, connection)
        for part in parts:
            loader.follow_path()
            for statement in part:
                loader.run(statement)
        loader.follow_path()
        loader.commit()


def set_path(connection: Connection[Any], scratch: Scratch) -> None:
    path = SQL(", ").join(map(Identifier, scratch.search_path))
    connection.execute(SQL("SET search_path = {}").format(path))


class _Loader:
    def __init__(self, script: Script, scratch: Scratch, connection: Connection[Any]) -> None:
        self._script, self._scratch, self._connection = script, scratch, connection
        self._uncommitted_ddl = 0
        self._missing_extensions: list[str] = []

    def follow_path(self) -> None:
        """Have plain names mean what they mean to the application, as far as the set-up says."""
        scratch = self._scratch
        if not scratch.shared:
            ((setting, schemas),) = self._connection.execute(_PATH)
            # An old pg_dump goes from schema to schema, each time with pg_catalog behind it.
            chosen = [] if setting.endswith("pg_catalog") else schemas
            scratch.search_path = list(dict.fromkeys([scratch.schema, *chosen, "public"]))
            set_path(self._connection, scratch)

    def run(self, statement: Statement) -> None:
        shape, users_server = statement.shape, not self._scratch.throwaway
        if _LEFT_OUT.match(shape) or (users_server and _LEFT_OUT_ON_A_USERS_SERVER.match(shape)):
            return
        if users_server and _SERVER_FILES.match(shape):
            raise self._refusal(f"the COPY on line {statement.line} uses your server's files")
        self._uncommitted_ddl += bool(_CHANGES_SCHEMA.match(shape))
        if _COMMIT.match(shape):
            self.commit()
            return
        if self._uncommitted_ddl > _DDL_IN_A_TRANSACTION:
            self.commit()
        try:
            self._send(statement)
        except psycopg.Error as error:
            raise self._failure(error, statement) from None

    def commit(self) -> None:
        # A DO block or a function can do what no statement's words show.
        if not self._scratch.throwaway and self._connection.execute(_SERVER_CHANGES).rowcount:
            raise self._refusal("the setup SQL changes your server's roles or databases")
        try:
            self._connection.commit()
        except psycopg.Error as error:
            raise self._failure(error) from None
        self._uncommitted_ddl = 0

    def _send(self, statement: Statement) -> None:
        connection, shape = self._connection, statement.shape
        unowned = _SCHEMA_OWNER.match(shape)
        sql = (unowned[1] if unowned else statement.sql).encode()
        excused = next((kinds for shapes, kinds in _MAY_FAIL.items() if shapes.match(shape)), ())
        if statement.data is not None:
            with connection.cursor().copy(sql) as copy:
                copy.write(statement.data)
        elif not excused:
            connection.execute(sql, prepare=False)
        else:
            connection.execute("SAVEPOINT setup", prepare=False)
            try:
                connection.execute(sql + b"\n; RELEASE setup", prepare=False)
            except excused as error:
                connection.execute("ROLLBACK TO setup; RELEASE setup", prepare=False)
                if shape.startswith("create extension"):
                    self._missing_extensions.append(error.diag.message_primary or "")

    def _failure(self, error: psycopg.Error, statement: Statement | None = None) -> ScriptError:
        said = ": ".join(filter(None, [error.diag.message_primary, error.diag.message_detail]))
        lines = [f"{self._script.path.name}: the setup SQL failed: {said or error}"]
        if statement:
            lines.append(f"    {statement.show(int(error.diag.statement_position or 1) - 1)}")
        if error.diag.context:
            lines.append(f"    {error.diag.context.splitlines()[0]}")
        if self._missing_extensions:
            lines.append(
                f"Before that: {'; '.join(self._missing_extensions)}. If that is the cause, "
                "install the extension, or give --dsn a server and a role that can create it."
            )
        return ScriptError("\n".join(lines))

    def _refusal(self, what: str) -> ScriptError:
        return ScriptError(
            f"{self._script.path.name}: {what}, and racekit keeps to its scratch there. Take "
            "that out, or run with no --dsn and no RACEKIT_DSN."
        )
