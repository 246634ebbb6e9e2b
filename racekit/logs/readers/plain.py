"""Plain causal lines, such as `receipt_job started order=4821`."""

from __future__ import annotations

from collections.abc import Sequence

from racekit.logs.engine import Database, sql
from racekit.logs.files import LogFile

CANDIDATE_LINE = """contains(text, '=') AND NOT contains(text, '"racekit"')"""


def read(database: Database, files: Sequence[LogFile]) -> None:
    for step in ("parse", "order", "events"):
        database.execute(sql(f"readers/plain_{step}"))
