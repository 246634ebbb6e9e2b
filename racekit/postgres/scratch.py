"""A place on a server where a run may make and change tables."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from racekit.postgres.dsn import SECRET_PARAMS, connect

SCHEMA_IN_OWN_DATABASE = "racekit"


@dataclass(frozen=True)
class Psql:
    """Builds the command that opens psql on a scratch, with no password in it."""

    workspace: Path
    hidden_variables: Sequence[str]
    bindir: Path | None = None

    def command(self, params: Mapping[str, str]) -> str:
        shown = {name: value for name, value in params.items() if name not in SECRET_PARAMS}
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

    def __init__(self, name: str, server: Mapping[str, str], psql: Psql, *, shared: bool) -> None:
        self.name = name
        self.shared = shared
        self.schema = name if shared else SCHEMA_IN_OWN_DATABASE
        self._psql = psql
        self._params = {
            **server,
            "dbname": server["dbname"] if shared else name,
            "options": f"{server.get('options', '')} -csearch_path={self.schema}".strip(),
            # In a shared database, this is how the connections to end at the drop are known.
            "application_name": name,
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
        params = dict(self._params)
        if label := kwargs.pop("application_name", None):
            params["application_name"] += f" {label}"
        if options := kwargs.pop("options", None):
            params["options"] = f"{options} {params['options']}"
        return connect(params, **kwargs)
