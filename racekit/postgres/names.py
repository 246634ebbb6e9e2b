"""Names for scratch databases and schemas that prove which run made them.

The proof is a checksum in the name. A COMMENT would not do: CREATE DATABASE cannot share a
transaction with one, and a run may be killed between the two.
"""

import re
import secrets
import zlib
from collections.abc import Container


def new_run() -> str:
    return f"racekit_{secrets.token_hex(6)}"


def scratch_name(run: str, number: int) -> str:
    stem = f"{run}_{number}"
    return f"{stem}_{zlib.crc32(stem.encode()):08x}"


def run_that_made(name: str) -> str | None:
    match = re.fullmatch(r"(racekit_[0-9a-f]{12})_(\d+)_[0-9a-f]{8}", name)
    return match[1] if match and scratch_name(match[1], int(match[2])) == name else None


def is_abandoned(name: str, connected: Container[str]) -> bool:
    """Whether racekit made it, in a run that is not among these `application_name`s.

    List the names before the sessions. A run connects before it creates, so a live one then shows.
    """
    run = run_that_made(name)
    return run is not None and run not in connected
