"""For a queue that is a table, behind a mock: which connection would have carried the INSERT."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import suppress

from racekit.probes import layers
from racekit.probes.links import Link

_PROBES = {
    "psycopg": "psycopg",
    "psycopg2": "psycopg2",
    "asyncpg": "asyncpg",
    "sqlite3": "sqlite3",
    "sqlalchemy": "sqlalchemy_core",
}


def on_django_alias(alias: str) -> Callable[[Link], bool]:
    return lambda link: link.library == "Django" and link.alias == alias


def on_own_pool(link: Link) -> bool:
    return False


def on_connection(connection: object) -> Callable[[Link], bool]:
    """One that no probe can identify gets the benefit of the doubt."""

    def would_use(link: Link) -> bool:
        found = _link_of(connection)
        return found is None or link is found or link is found.session

    return would_use


def _link_of(connection: object) -> Link | None:
    with suppress(Exception):
        for base in type(connection).__mro__:
            if driver := _PROBES.get(base.__module__.partition(".")[0]):
                probe = importlib.import_module(f"racekit.probes.databases.{driver}")
                return layers.owner_of(connection) or probe.link_of(connection)
    return None
