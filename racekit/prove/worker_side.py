"""Runs a queue's own worker command, and tells the test each time that a job has ended."""

from __future__ import annotations

import json
import os
import re
import runpy
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from racekit.errors import RacekitError
from racekit.libraries import QUEUES
from racekit.probes import layers, registry, stream, units
from racekit.probes.links import Link, Statement
from racekit.probes.sql import Verb
from racekit.probes.units import Unit
from racekit.prove.databases import CannotProve, database_of, driver_of, query

FOLDER, LIFELINE = "RACEKIT_TEST_FOLDER", "RACEKIT_TEST_LIFELINE"
INBOX, PERMITTED, REFUSAL = "finished", "permitted.json", "refusal.txt"
"""The files in the folder that the test and its worker share."""


def place_of(link: Link) -> tuple[str, str] | None:
    """The name and the port of the link's database. None if it is in memory, or does not say."""
    try:
        database = database_of(link)
    except CannotProve:
        driver = driver_of(link)
        if "mysql" not in type(driver).__module__.lower():
            return None
        if link.dbapi_connection() is None:
            return os.fsdecode(driver.db or ""), str(driver.port)
        return query(link, "SELECT DATABASE()")[1][0][0], str(driver.port)
    # libpq leaves its default port out.
    return (database.name, dict(database.params).get("port", "5432")) if database.name else None


class _Teller(stream.Listener):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def before_statement(self, statement: Statement) -> None:
        """Refuse writes to other databases, as when a worker falls back on its usual settings."""
        unit = units.current()
        writes = any(c.verb is Verb.WRITE or c.calls_function for c in statement.commands)
        if not (writes and unit and unit.job) or layers.connecting.get():
            return
        place = place_of(statement.link)
        if place and not self._permits(*place):
            refusal = (
                f"the worker was stopped before {unit.job.job} wrote to {place[0]}, which the "
                "test does not use. Name the test's database in env"
            )
            (self._folder / REFUSAL).write_text(refusal)
            raise RacekitError(refusal)

    def on_finish(self, unit: Unit) -> None:
        if job := unit.job:
            message = [job.job, job.job_id, unit.error and f"{unit.error!r:.500}"]
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out, suppress(OSError):
                out.sendto(json.dumps(message).encode(), str(self._folder / INBOX))

    def _permits(self, name: str, port: str) -> bool:
        permitted = json.loads((self._folder / PERMITTED).read_text())
        # As a value, or as the end of a URL's path or of a `dbname=`, and not as a role's name.
        naming = rf"(^|dbname='?|/){re.escape(name.lstrip('/'))}($|[?'\s])"
        return [name, port] in permitted["used"] or any(
            re.search(naming, value) for value in permitted["env"]
        )


def _end_with_the_test(lifeline: int) -> None:
    """The pipe closes however the test's process ends. An orphan would go on taking jobs.

    A process waits for that, since a thread would be in the way of a worker that forks.
    """
    if os.fork() == 0:
        try:
            os.read(lifeline, 1)
        finally:
            os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    del sys.argv[0]
    _end_with_the_test(int(os.environ[LIFELINE]))
    probes = (*QUEUES, *registry.DATABASES, *registry.THREAD_HOPS)
    with stream.listening(_Teller(Path(os.environ[FOLDER]))), registry.probing(probes):
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
