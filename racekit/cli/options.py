"""The options that several commands share, so that each means the same everywhere."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, CallbackParam, Option

from racekit.durations import parse_duration
from racekit.errors import RacekitError
from racekit.lab.isolation import Isolation
from racekit.output import check_destination


def output_file(description: str, *suffixes: str) -> Any:
    """An option that names a file to write. It replaces only a file with one of these suffixes."""

    def checked(option: CallbackParam, path: Path | None) -> Path | None:
        if path is not None:
            check_destination(path, option.opts[0], *suffixes)
        return path

    return Option(metavar="FILE", callback=checked, readable=False, help=description)


def names_in(values: list[str] | None) -> list[str]:
    """The names given to an option that may be repeated, or take a list with commas."""
    return [name.strip() for value in values or () for name in value.split(",")]


def _step_limit(value: object) -> float:
    """The seconds of `--timeout`. A bare number is seconds, as in `race(timeout=...)`."""
    seconds = parse_duration(str(value)) or parse_duration(f"{value}s")
    if not seconds or seconds > 86_400:
        raise BadParameter("write a duration above 0 and up to a day, as in 30s.")
    return seconds


def seconds_of(option: str, text: str) -> float:
    if (seconds := parse_duration(text)) is None:
        raise RacekitError(f"{option} needs a number and a unit: 90s, 15m, 12h, 30d, 2w or 1y.")
    return seconds


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, default=datetime.isoformat, check_circular=False))


AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Html = Annotated[Path | None, output_file("Write a self-contained HTML report.", ".html", ".htm")]

Dsn = Annotated[str | None, Option(metavar="URL", envvar="RACEKIT_DSN", help="The database.")]
ServerDsn = Annotated[
    str | None,
    Option(metavar="URL", help="Use this server, in a scratch database.  [env var: RACEKIT_DSN]"),
]
Postgres = Annotated[
    Literal["local", "docker", "embedded"] | None,
    Option(case_sensitive=False, help="Where a throwaway server comes from."),
]
Level = Annotated[
    Isolation | None,
    Option(case_sensitive=False, help="Of every transaction.  [default: read-committed]"),
]
BrokerUrl = Annotated[
    str | None,
    Option("--broker", metavar="redis|URL", help="Use real Redis: a throwaway one, or this one."),
]
MaxSchedules = Annotated[int, Option(metavar="N", min=1, help="Stop after this many orders.")]
Timeout = Annotated[
    float,
    Option(metavar="DURATION", parser=_step_limit, help="A step that takes longer is a hang."),
]
