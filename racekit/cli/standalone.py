"""The commands that need only the standard library, and so work after `pip install --no-deps`.

Each is the module of its name in this package, with `add_options(parser)` and `run(options)`.
"""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = {
    "scan": "Find and fix early enqueues in the source, without running it.",
    "init": "Add the recorder to a Rails application.",
}


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"racekit {name}", description=COMMANDS[name], allow_abbrev=False
    )
    import_module(f"racekit.cli.{name}").add_options(parser)
    return parser


def run(name: str, arguments: Sequence[str]) -> int:
    options = parser_of(name).parse_args(arguments)
    # The reports quote source, which the terminal's encoding may not hold.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status: int = import_module(f"racekit.cli.{name}").run(options)
    sys.stdout.flush()
    return status


def version_line() -> str:
    from importlib.metadata import version

    return f"racekit {version('racekit')}"
