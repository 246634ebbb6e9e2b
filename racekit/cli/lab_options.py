"""The options that `run` and `matrix` share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from racekit.lab.isolation import Isolation

Dsn = Annotated[str | None, Option(metavar="URL", help="Use this server, in a scratch database.")]
Postgres = Annotated[
    Literal["local", "docker", "embedded"] | None,
    Option(case_sensitive=False, help="Where a throwaway server comes from."),
]
Level = Annotated[Isolation | None, Option(case_sensitive=False, help="[default: read-committed]")]
BrokerUrl = Annotated[
    str | None,
    Option("--broker", metavar="redis|URL", help="Use real Redis: a throwaway one, or this one."),
]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained HTML report.")]
MaxSchedules = Annotated[int, Option(metavar="N", min=1, help="Stop after this many orders.")]
Timeout = Annotated[
    float, Option(metavar="SECONDS", min=0.01, help="A step that takes longer is a hang.")
]
