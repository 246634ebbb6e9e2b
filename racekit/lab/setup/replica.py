"""A streaming replica whose replay is paused, except while it is told to catch up."""

from __future__ import annotations

import time
from typing import Any

from psycopg import Connection

from racekit.errors import RacekitError

_PATIENCE = 30
# The lab commits asynchronously, and only flushed WAL is sent.
_FLUSH = """
    SELECT set_config('synchronous_commit', 'local', true),
           pg_logical_emit_message(true, 'racekit', '')
"""


class Replica:
    def __init__(self, primary: Connection[Any], standby: Connection[Any]) -> None:
        self._primary, self._standby = primary, standby

    def catch_up(self) -> None:
        self._primary.execute(_FLUSH)
        ((target,),) = self._primary.execute("SELECT pg_current_wal_flush_lsn()::text")
        self._standby.execute("SELECT pg_wal_replay_resume()")
        deadline = time.monotonic() + _PATIENCE
        arrived = "SELECT pg_wal_replay_pause() WHERE pg_last_wal_replay_lsn() >= %s::pg_lsn"
        while not self._standby.execute(arrived, [target]).rowcount:
            if time.monotonic() > deadline:
                raise RacekitError(f"the replica has not caught up in {_PATIENCE} s. Run again.")
