"""Keeps an application on private copies of its databases, and refuses what would get past them.

Nothing is ever put back in the user's database, so no kill can leave it changed.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from racekit.postgres.signals import cleanup_stack, unwind_before_termination
from racekit.probes import layers, stream, units
from racekit.probes.links import Link, Statement
from racekit.probes.patches import Patches
from racekit.probes.sql import DATA_VERBS, words
from racekit.prove.confinement import jobs
from racekit.prove.copies.drivers import Redirection
from racekit.prove.copies.slots import Slots
from racekit.prove.copies.store import Copies
from racekit.prove.databases import CannotProve, database_of

_SERVER_WIDE = {"database", "role", "user", "group", "owned", "tablespace", "system"}
_REACHING_OUT = {"server", "foreign", "subscription"}
_MAY_BE_SERVER_WIDE = re.compile(r"\b(create|alter|drop|reassign|grant|revoke|copy)\b", re.I)
_for_stragglers = ExitStack()


class Privacy(stream.Listener):
    def __init__(self, copies: Copies, slots: Slots) -> None:
        self.obstacle: str | None = None
        """The first refusal since the copies were renewed. The application may have caught it."""
        self._copies, self._slots = copies, slots

    def renew(self) -> None:
        """Throw away what has been written, so that the next run starts as the first did."""
        self.obstacle = None
        self._slots.empty()
        self._copies.discard_changes()
        self._slots.reconnect()

    def raise_obstacle(self) -> None:
        if self.obstacle:
            raise CannotProve(self.obstacle)

    def refuse(self, reason: str) -> NoReturn:
        self.obstacle = self.obstacle or reason
        raise CannotProve(reason)

    def before_statement(self, statement: Statement) -> None:
        verbs = {command.verb for command in statement.commands}
        if layers.connecting.get() or (verbs and not verbs & DATA_VERBS):
            return
        if change := _server_wide_change(statement):
            unit = units.current()
            is_fixture = unit and unit.kind == "fixture" and jobs.current() is None
            # A fixture may give each test a database, as it does without racekit.
            if is_fixture and change in ("CREATE DATABASE", "DROP DATABASE"):
                self._copies.forget_routes()
                return
            self.refuse(
                f"it runs {change}, which would reach beyond a private copy of the database. "
                "Mock that statement, or move it to a session fixture"
            )
        self.require_copy(statement.link)

    def require_copy(self, link: Link) -> None:
        try:
            database = database_of(link)
        except CannotProve as obstacle:
            self.refuse(str(obstacle))
        if database.name and not self._copies.holds(database):
            self.refuse(
                f"it uses a {link.library} connection to {database.name} that was open "
                "before, and that racekit cannot move to its private copy. Commit what that "
                "connection has written, and open a bare or async connection anew for each use"
            )


@contextmanager
def open_copies(begun: Copies | None = None) -> Iterator[Copies]:
    """Copies that are removed when the block ends, even if a signal ends it."""
    with unwind_before_termination(), cleanup_stack() as exits:
        copies = begun or Copies()
        exits.callback(copies.close)
        yield copies


@contextmanager
def vacated() -> Iterator[Slots]:
    """In the block, Django and SQLAlchemy have no connection to the user's databases."""
    slots = Slots()
    with cleanup_stack() as exits:
        exits.callback(slots.give_back)
        slots.vacate()
        yield slots


@contextmanager
def in_private(copies: Copies) -> Iterator[Privacy]:
    """Send the block's connections to the copies. Call `renew` before each run."""
    with vacated() as slots, cleanup_stack() as exits:
        slots.refuse_unseen_connections()
        privacy, patches = Privacy(copies, slots), Patches()
        exits.enter_context(stream.listening(privacy))
        exits.callback(_bar_stragglers)
        exits.callback(patches.undo)
        exits.callback(slots.empty)
        Redirection(copies, privacy.refuse).attach(patches)
        slots.follow(patches)
        jobs.attach(patches)
        yield privacy


class _Stragglers(stream.Listener):
    """Stops a thread that outlives its copy, which would next connect to the user's database."""

    def __init__(self, threads: list[threading.Thread]) -> None:
        self._threads = threads

    def before_statement(self, statement: Statement) -> None:
        if threading.current_thread() in self._threads:
            raise CannotProve("this thread has outlived the run that racekit started it for")


def _bar_stragglers() -> None:
    if threads := jobs.take_unfinished_threads():
        _for_stragglers.enter_context(stream.listening(_Stragglers(threads)))


def _server_wide_change(statement: Statement) -> str | None:
    """The first words of a statement whose effect is not confined to one database."""
    tokens = words(statement.sql) if _MAY_BE_SERVER_WIDE.search(statement.sql) else []
    for index in [0, *(index + 1 for index, token in enumerate(tokens) if token == ";")]:
        verb, subject, *_ = [*tokens[index : index + 2], "", ""]
        if (
            verb in ("create", "alter", "drop", "reassign")
            and subject in _SERVER_WIDE | _REACHING_OUT
        ):
            return f"{verb} {subject}".upper()
        if verb in ("grant", "revoke") and ("on" not in tokens or "database" in tokens):
            return verb.upper()
        if verb == "copy" and not {"stdin", "stdout"} & set(tokens):
            return "COPY with a file or a program"
    return None
