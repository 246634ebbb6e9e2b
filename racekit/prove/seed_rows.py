"""Keeps the rows that Django's flush removes, for the tests that ran while they were there.

A test with real commits ends by emptying every table, rows from migrations included. pytest-django
runs those tests last, and so just before the proofs.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from racekit.probes import stream
from racekit.probes.links import Statement
from racekit.prove.databases import Database, database_of
from racekit.prove.snapshots import Snapshot

_FLUSHING_FIXTURES = {"transactional_db", "live_server", "django_db_reset_sequences"}


def flushes(item: Any) -> bool:
    tests, cls = sys.modules.get("django.test"), getattr(item, "cls", None)
    if tests and cls and issubclass(cls, tests.TransactionTestCase):
        return not issubclass(cls, tests.TestCase)
    marker = item.get_closest_marker("django_db")
    options = marker.kwargs if marker else {}
    asked = options.get("transaction") or options.get("reset_sequences")
    by_fixture = _FLUSHING_FIXTURES.intersection(getattr(item, "fixturenames", ()))
    return bool(asked or (marker and any(marker.args[:2])) or by_fixture)


class SeedRows(stream.Listener):
    needs_reads = False

    def __init__(self) -> None:
        self._databases: dict[str, Database | None] = {}
        self._snapshots: dict[Database, Snapshot] = {}

    def on_write(self, statement: Statement, table: str | None) -> None:
        if (alias := statement.link.alias) and alias not in self._databases:
            self._databases[alias] = None
            # What stands in the way is reported by the proof that meets it.
            with suppress(Exception):
                self._databases[alias] = database_of(statement.link)

    def keep(self) -> None:
        for database in filter(None, set(self._databases.values())):
            with suppress(Exception):
                self._snapshots[database] = Snapshot(database)

    @contextmanager
    def put_back(self) -> Iterator[None]:
        with ExitStack() as stack:
            while self._snapshots:
                database, seed = self._snapshots.popitem()
                with suppress(Exception):
                    stack.callback(Snapshot(database).restore)
                    seed.restore()
            yield
