"""The command line. It imports no dependency until a command needs one."""

from __future__ import annotations

import os
import sys

from racekit.cli import standalone
from racekit.errors import RacekitError
from racekit.findings import ExitStatus
from racekit.text import printable

_DEPENDENCIES = {"backports", "click", "duckdb", "hypothesis", "psycopg", "rich", "typer"}
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main() -> None:
    try:
        sys.exit(_run(sys.argv[1:]))
    except RacekitError as error:
        print(printable(f"racekit: {error}"), file=sys.stderr)
        sys.exit(ExitStatus.BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_PIPE_CLOSED)


def _run(arguments: list[str]) -> int:
    if arguments and arguments[0] in standalone.COMMANDS:
        return standalone.run(arguments[0], arguments[1:])
    try:
        from racekit.cli.commands import app

        app()
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in _DEPENDENCIES:
            raise
        _without(missing, arguments)
    return 0


def _without(missing: str, arguments: list[str]) -> None:
    how = (
        f"{missing}, which is not installed. Install racekit again without --no-deps, or in an "
        "environment of its own, as with `pipx install /path/to/racekit`."
    )
    if arguments == ["--version"]:
        print(standalone.version_line())
    elif arguments in ([], ["--help"], ["-h"]):
        print("Usage: racekit COMMAND [ARGS]...\n\nCommands:")
        for name, summary in standalone.COMMANDS.items():
            print(f"  {name}  {summary}")
        print(f"\nThe other commands need {how}")
    else:
        ready = ", ".join(f"`racekit {name}`" for name in standalone.COMMANDS)
        raise RacekitError(f"this command needs {how} These work as it is: {ready}, the guard.")
