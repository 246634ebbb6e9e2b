"""Moves each new PyMySQL or mysqlclient connection to a copy, and checks all that it sends."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from racekit.probes.patches import Function, Patches
from racekit.prove.copies.mysql import rows_of
from racekit.prove.copies.mysql_sql import way_out
from racekit.prove.copies.store import Copies
from racekit.prove.databases import CannotProve, Database, behind_the_scenes, own_work


class MysqlRedirection:
    def __init__(self, copies: Copies, refuse: Callable[[str], NoReturn]) -> None:
        self._copies, self._refuse = copies, refuse

    def attach(self, patches: Patches, module: str) -> None:
        cls = sys.modules[module].Connection
        is_pymysql = hasattr(cls, "_force_close")
        # PyMySQL can be installed under mysqlclient's name too.
        if is_pymysql and module.startswith("MySQLdb"):
            return
        patches.wrap(cls, "__init__", partial(self._initialising, connects=not is_pymysql))
        if is_pymysql:
            patches.wrap(cls, "connect", self._connecting)
        patches.wrap(cls, "query", self._checking)
        patches.wrap(cls, "select_db", self._selecting)

    def _initialising(self, original: Function, *, connects: bool) -> Function:
        def initialise(connection: Any, *args: Any, **kwargs: Any) -> None:
            if own_work.get():
                original(connection, *args, **kwargs)
                return
            # The driver runs this by itself, in the user's database.
            first = kwargs.get("init_command") or ""
            parts = [part.split()[0].upper() for part in first.split(";") if part.strip()]
            if set(parts) - {"SET"} or way_out(first, ()):
                self._refuse("its init_command does more than SET the session's own variables")
            again = {name: value for name, value in kwargs.items() if name != "defer_connect"}
            connection._racekit_connect = partial(connection.__class__, *args, **again)
            (self._connecting(original) if connects else original)(connection, *args, **kwargs)

        return initialise

    def _connecting(self, original: Function) -> Function:
        def connect(connection: Any, *args: Any, **kwargs: Any) -> None:
            if own_work.get():
                original(connection, *args, **kwargs)
                return
            # Until it has moved, only the driver's own set-up runs on it.
            connection._racekit_lent = None
            token = own_work.set(True)
            try:
                original(connection, *args, **kwargs)
            finally:
                own_work.reset(token)
            self._move(connection, rows_of(connection, "SELECT DATABASE()")[0][0] or "")

        return connect

    def _selecting(self, original: Function) -> Function:
        def select_db(connection: Any, name: Any) -> None:
            if own_work.get():
                original(connection, name)
            else:
                self._check(connection, "")
                self._move(connection, name.decode() if isinstance(name, bytes) else name)

        return select_db

    def _move(self, connection: Any, name: str) -> None:
        database = Database("mysql", name, connect=vars(connection).get("_racekit_connect"))
        try:
            lent = self._copies.lend_mysql(connection, database)
        except CannotProve as obstacle:
            self._refuse(str(obstacle))
        if lent.name:
            with behind_the_scenes():
                connection.select_db(lent.name)
        connection._racekit_lent = lent

    def _checking(self, original: Function) -> Function:
        def query(connection: Any, sql: Any, *args: Any, **kwargs: Any) -> Any:
            if not own_work.get():
                text = sql if isinstance(sql, str) else bytes(sql).decode(errors="replace")
                self._check(connection, text)
            return original(connection, sql, *args, **kwargs)

        return query

    def _check(self, connection: Any, sql: str) -> None:
        if (lent := vars(connection).get("_racekit_lent")) is None:
            self._refuse(
                "it uses a MySQL connection that was open before, and that racekit cannot move to "
                "its private copy. Commit what it has written, and open a bare one for each use"
            )
        if reason := way_out(sql, lent.others):
            self._refuse(
                f"it {reason}, which would reach beyond a private copy of the database. "
                "Mock that statement, or move it to a session fixture"
            )
