"""Takes what Docker, syslog and the like put around lines off the table `block`, layer by layer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from racekit.errors import RacekitError
from racekit.logs import tables
from racekit.logs.engine import Database, exists, sql
from racekit.logs.stamps import stamp_columns
from racekit.logs.wrappers import prefixes, records
from racekit.logs.wrappers.layer import Layer

_DEEPEST = 6
_SAMPLED_LINES = 120
# Colour codes, and the marks left by bad bytes and by joining files.
_DIRT = "\x1b\ufeff\ufffd\0"
_DIRT_PATTERN = re.compile(r"\x1b\[[0-9;]*[mK]|[\ufeff\ufffd\0]")
# Docker's and the kubelet's files name their container nowhere but in their path.
_CONTAINER_IN_PATH = re.compile(r"[0-9a-f]{64}|(?<=/pods/)[^/]+/[^/]+(?=/\d+\.log)")


def unwrap(database: Database, text: str, name: str, head: Sequence[str]) -> int:
    """`text` is the block as it was read. Returns how many of its rows were joined to others."""
    if any(mark in text for mark in _DIRT):
        database.execute(sql("wrappers/layers:clean"))
    sample = [_DIRT_PATTERN.sub("", line) for line in _sample(text)]
    headers = list(tables.candidates(head))
    joined = headers[0].join_broken_records(database) if headers else 0
    if joined:
        sample = _resample(database)
    layer = records.in_csv(headers, sample) or _outermost(sample)
    if layer and (container := _CONTAINER_IN_PATH.search(name)):
        database.execute("UPDATE block SET source = hash(?)", [container[0]])
    for _ in range(_DEEPEST):
        if layer is None:
            break
        database.execute(f"CREATE OR REPLACE TEMP TABLE peeled AS {layer.select()}")
        if layer.partial != "false" and exists(database, "peeled WHERE partial"):
            ((rows,),) = database.execute(sql("wrappers/layers:rejoin")).fetchall()
            joined += rows
        database.execute(sql("wrappers/layers:settle", stamp_columns=_times(database)))
        if layer.host != "NULL":
            database.execute("INSERT INTO wrapper_hosts SELECT DISTINCT host FROM block")
        layer = _outermost(_resample(database))
    return joined


def forget_lone_host(database: Database) -> None:
    """A name tells hosts apart. With only one, the files' clocks are tested as if it had none."""
    ((hosts,),) = database.execute("SELECT count(DISTINCT host) FROM wrapper_hosts").fetchall()
    if hosts == 1:
        database.execute(sql("wrappers/layers:lone_host"))


def _times(database: Database) -> str:
    said = "SELECT said_time FROM peeled WHERE said_time IS NOT NULL AND message IS NOT NULL"
    if examples := [time for (time,) in database.execute(f"{said} LIMIT 50").fetchall()]:
        # An export's 01/02/2026 is no reason to refuse lines that have times of their own.
        with suppress(RacekitError):
            return stamp_columns("said_time", examples)
    return "NULL AS stamp, NULL AS zoned, NULL AS resolution"


def _outermost(sample: Sequence[str]) -> Layer | None:
    return records.in_json(sample) or prefixes.find(sample)


def _resample(database: Database) -> list[str]:
    return [line for (line,) in database.execute(sql("wrappers/layers:sample")).fetchall()]


def _sample(text: str) -> list[str]:
    """Lines from all over the text, found without splitting it."""
    lines, start = [], 0
    while (end := text.find("\n", start)) >= 0:
        lines.append(text[start:end])
        start = text.find("\n", max(end, start + len(text) // _SAMPLED_LINES)) + 1
        if not start:
            return lines
    return [*lines, text[start:]]
