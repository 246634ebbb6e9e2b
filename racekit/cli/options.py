"""The options that several commands share, so that each means the same everywhere."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import CallbackParam, Option

from racekit.durations import parse_duration
from racekit.errors import RacekitError
from racekit.output import check_destination

if TYPE_CHECKING:
    from psycopg import Connection


def output_file(description: str, *suffixes: str) -> Any:
    """An option that names a file to write. It replaces only a file with one of these suffixes."""

    def checked(option: CallbackParam, path: Path | None) -> Path | None:
        if path is not None:
            check_destination(path, option.opts[0], *suffixes)
        return path

    return Option(metavar="FILE", callback=checked, readable=False, help=description)


def seconds_of(option: str, text: str) -> float:
    if (seconds := parse_duration(text)) is None:
        raise RacekitError(f"{option} needs a number and a unit: 90s, 15m, 12h, 30d, 2w or 1y.")
    return seconds


@contextmanager
def connected(dsn: str | None) -> Iterator[Connection[Any]]:
    """A connection to the database that `--dsn` names."""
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


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, default=datetime.isoformat, check_circular=False))


AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Html = Annotated[Path | None, output_file("Write a self-contained HTML report.", ".html", ".htm")]

Dsn = Annotated[str | None, Option(metavar="URL", envvar="RACEKIT_DSN", help="The database.")]
