"""Carries out `racekit run` for a scenario that drives a real application."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from racekit.errors import RacekitError
from racekit.findings import JSON_SCHEMA, ExitStatus
from racekit.guard.guard import Guard
from racekit.lab.scripts import AppScript, failure
from racekit.lab.servers import Source, open_server
from racekit.prove.race import RaceFound, race
from racekit.reports.console import console, count, plain

if TYPE_CHECKING:
    from racekit.cli.running import Request

_FOR_SCRIPTS_ONLY = (
    *("strategy", "isolation", "step", "pause", "search"),
    *("broker", "free", "expect", "trace", "html"),
)


def carry_out(request: Request, script: AppScript) -> ExitStatus:
    for name in _FOR_SCRIPTS_ONLY:
        if getattr(request, name):
            raise RacekitError(f"--{name} does not apply to an application. Leave it out.")
    try:
        with redirect_stdout(sys.stderr):
            passed = _explore(request, script)
        text, token = f"The check holds in {count(passed, 'schedule')}.", None
    except RaceFound as found:
        text, token = str(found), found.token
    if request.json:
        print(
            json.dumps({"schema": JSON_SCHEMA, "passed": not token, "replay": token, "text": text})
        )
    else:
        console().print(plain(text.replace("with replay=", "with --replay ")), soft_wrap=True)
    return ExitStatus.FOUND if token else ExitStatus.NOTHING_FOUND


def _explore(request: Request, script: AppScript) -> int:
    guard = Guard(script.path.parent)
    source = Source(request.postgres) if request.postgres else None
    with open_server(request.dsn, source) as server, server.scratch() as scratch, guard.attached():
        try:
            action, check = script.start(scratch)
            return race(
                guard.project,
                action,
                check,
                faults=[name for name in (request.fault or "none").split(",") if name != "none"],
                replay=request.replay,
                max_schedules=request.max_schedules,
                timeout=request.timeout,
            )
        except (RaceFound, RacekitError):
            raise
        except Exception as error:
            raise failure(script.path, "the application failed", error) from None
