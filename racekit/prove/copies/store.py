"""The copies that one `race` or one round of proofs has made, of each kind of database."""

from __future__ import annotations

import itertools
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from racekit.postgres.cluster import remove_abandoned_workspaces
from racekit.postgres.signals import uninterrupted
from racekit.postgres.workspace import enter_workspace
from racekit.prove.confinement import jobs
from racekit.prove.copies.mysql import Lent, MysqlCopies
from racekit.prove.copies.postgres import PostgresCopies, Route
from racekit.prove.databases import CannotProve, Database, behind_the_scenes


class Copies:
    """A database is copied when it is first asked for. Any thread may ask."""

    def __init__(self) -> None:
        self._exits = ExitStack()
        self._lock = threading.RLock()
        self._workspace: Path | None = None
        self._postgres = PostgresCopies(self._exits, self._folder)
        self._mysql = MysqlCopies(self._exits)
        self._numbers = itertools.count(1)
        self._kept_files: dict[str, Path] = {}
        self._working_files: dict[str, Path] = {}
        remove_abandoned_workspaces()

    def close(self) -> None:
        with uninterrupted(), self._lock, behind_the_scenes():
            self._exits.close()

    def holds(self, database: Database) -> bool:
        """Whether this is one of the working copies."""
        if database.vendor == "postgresql":
            return self._postgres.holds(database.name)
        if database.vendor == "mysql":
            return self._mysql.holds(database.name)
        return Path(database.name) in tuple(self._working_files.values())

    def keep(self, database: Database) -> None:
        """Later runs are to start from the database as it is now."""
        with self._copying(database):
            if database.vendor == "postgresql":
                self._postgres.keep(database)
            elif database.vendor == "mysql":
                self._mysql.keep(database)
            else:
                self._kept_files[os.path.realpath(database.name)] = self._copy_file(database.name)

    def route(self, database: Database) -> Route | None:
        """None if a connection to this PostgreSQL database is to go ahead as it is."""
        on_known_server = self._only_known_servers
        with self._copying(database):
            if self.holds(database):
                return None
            return self._postgres.route(database, on_known_server=on_known_server)

    def lend_mysql(self, connection: Any, database: Database) -> Lent:
        on_known_server = self._only_known_servers
        with self._copying(database):
            return self._mysql.lend(connection, database, on_known_server=on_known_server)

    @property
    def _only_known_servers(self) -> bool:
        """A job that the tests never ran may know of a server that they were not pointed at."""
        has_copies = self._working_files or self._postgres.servers or self._mysql.servers
        return bool(jobs.current() and has_copies)

    def file_for(self, path: str) -> Path:
        """The working copy of a SQLite file."""
        database = Database("sqlite", path := os.path.realpath(path))
        with self._copying(database):
            if self.holds(database):
                return Path(path)
            if path not in self._working_files:
                self._working_files[path] = self._copy_file(self._kept_files.get(path, path))
            return self._working_files[path]

    def forget_routes(self) -> None:
        self._postgres.forget_routes()

    def discard_changes(self) -> None:
        with self._lock, behind_the_scenes():
            self._postgres.discard_changes()
            self._mysql.discard_changes()
            while self._working_files:
                shutil.rmtree(self._working_files.popitem()[1].parent)

    @contextmanager
    def _copying(self, database: Database) -> Iterator[None]:
        try:
            with self._lock, behind_the_scenes():
                yield
        except CannotProve:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise CannotProve(f"no private copy of {database.name} was made: {reason}") from None

    def _folder(self) -> Path:
        if self._workspace is None:
            self._workspace = enter_workspace(self._exits).resolve()
        return self._workspace

    def _copy_file(self, path: str | Path) -> Path:
        source, folder = Path(path), self._folder() / str(next(self._numbers))
        folder.mkdir()
        copy = folder / source.name

        def give_up(status: int, *_: int) -> None:
            # SQLite has waited five seconds by then, and `backup` would try for ever.
            if status == sqlite3.SQLITE_BUSY:
                raise TimeoutError("another connection keeps it locked. End that transaction")

        # Only SQLite can read a file consistently, with its write-ahead log.
        if source.exists():
            with (
                closing(sqlite3.connect(f"{source.as_uri()}?mode=rw", uri=True)) as original,
                closing(sqlite3.connect(copy)) as target,
            ):
                target.execute("PRAGMA synchronous = OFF")
                original.backup(target, progress=give_up)
        return copy
