"""Keeps the rows that Django's flush removes, for the tests that ran while they were there.

A test with real commits ends by emptying every table, rows from migrations included. pytest-django
runs those tests last, and so just before the proofs.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from racekit.probes import stream
from racekit.probes.links import Link, Statement
from racekit.prove.copies.privacy import vacated
from racekit.prove.copies.store import Copies
from racekit.prove.databases import CannotProve, Database, database_of

_FLUSHING_FIXTURES = {"transactional_db", "live_server", "django_db_reset_sequences"}


def is_flushing_class(cls: type) -> bool:
    tests = sys.modules["django.test"]
    return issubclass(cls, tests.TransactionTestCase) and not issubclass(cls, tests.TestCase)


def flushes(item: Any) -> bool:
    tests, cls = sys.modules.get("django.test"), getattr(item, "cls", None)
    if tests and cls and issubclass(cls, tests.TransactionTestCase):
        return is_flushing_class(cls)
    marker = item.get_closest_marker("django_db")
    options = marker.kwargs if marker else {}
    asked = options.get("transaction") or options.get("reset_sequences")
    by_fixture = _FLUSHING_FIXTURES.intersection(getattr(item, "fixturenames", ()))
    return bool(asked or (marker and any(marker.args[:2])) or by_fixture)


class SeedRows(stream.Listener):
    def __init__(self) -> None:
        self._databases: dict[str, Database | None] = {}

    def on_write(self, statement: Statement, table: str | None) -> None:
        self.note(statement.link)

    def note(self, link: Link) -> None:
        if (alias := link.alias) and alias not in self._databases:
            self._databases[alias] = None
            # What stands in the way is reported by the proof that meets it.
            with suppress(Exception):
                self._databases[alias] = database_of(link)

    def keep_in(self, copies: Copies) -> None:
        """Copy the databases that the tests have written to, as they are before the flush."""
        with vacated():
            for database in filter(None, set(self._databases.values())):
                with suppress(CannotProve):
                    if database.name:
                        copies.keep(database)
