"""Connects to the database that the user named, for the commands that work on their own data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from racekit.errors import RacekitError

if TYPE_CHECKING:
    from psycopg import Connection


@contextmanager
def connected(dsn: str | None) -> Iterator[Connection[Any]]:
    import psycopg

    from racekit.postgres.dsn import connect, libpq_variables_hidden, parse_dsn

    if not dsn:
        raise RacekitError("name the database with --dsn URL, or in RACEKIT_DSN.")
    with libpq_variables_hidden():
        connection = connect(parse_dsn(dsn), autocommit=True)
    try:
        with connection:
            yield connection
    except psycopg.Error as error:
        raise RacekitError(f"the database refused: {error}") from None
