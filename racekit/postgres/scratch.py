"""A place on a server where a run may make and change tables."""

from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from racekit.postgres.dsn import connect
from racekit.postgres.psql import Psql

SCHEMA_IN_OWN_DATABASE = "racekit"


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
