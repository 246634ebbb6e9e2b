"""A plain BEGIN, write or COMMIT, for listeners that want only the events.

These are most statements, and the full path through `Link.before` and `Link.after` costs several
times as much. The probe must have the driver's word that `link.transaction` is up to date and has
not failed. If the statement then raises, it calls `link.open_transaction()` to catch up.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from racekit.probes import context
from racekit.probes.links import Link, Statement
from racekit.probes.sql import Command, Verb, commands

# Looking a member up on an enum is slow before Python 3.12.
BEGIN, COMMIT, READ, WRITE = Verb.BEGIN, Verb.COMMIT, Verb.READ, Verb.WRITE
_LONGEST_CACHED = 2_000


def plain_command(sql: object, mysql: bool = False) -> Command | None:
    """The one command in `sql`, if it is a read, a write, a BEGIN or a COMMIT."""
    if type(sql) is str or type(sql) is bytes:
        return _plain_cached(sql, mysql) if len(sql) <= _LONGEST_CACHED else _plain(sql, mysql)
    return None


def wrote(link: Link, command: Command, sql: str, params: Any, cursor: Any, rows: int) -> None:
    if link.transaction:
        context.claim(link.transaction)
    link.wrote(command, Statement(link, sql, (command,), params, cursor, False), rows)


def _plain(sql: str | bytes, mysql: bool) -> Command | None:
    parts = commands(sql if isinstance(sql, str) else sql.decode(errors="replace"), mysql)
    plain = len(parts) == 1 and parts[0].verb in (BEGIN, COMMIT, READ, WRITE)
    return parts[0] if plain and not (parts[0].calls_function or parts[0].functions) else None


_plain_cached = lru_cache(maxsize=2048)(_plain)
