"""What the server's catalog says about a scenario's tables, and a fence around them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib.resources import files
from typing import Any

from psycopg import Connection

from racekit.lab.scenario import ScriptError
from racekit.lab.scheduling.footprints import JOB_TABLE as JOB_TABLE
from racekit.lab.scheduling.footprints import JOB_TABLE_PREFIXES, Footprints, names_in
from racekit.lab.scheduling.footprints import Reach as Reach

_GAP = r"(?:\s|/\*.*?\*/|--[^\n]*\n)"
_WAYS_OUT = (
    r"search_path",
    rf"(?:set|session|local|create|alter|drop|in|on){_GAP}+schema\b",
    rf"(?:drop|reassign){_GAP}+owned\b",
    rf"(?:alter|drop){_GAP}+(?:database|role|user|extension)\b",
    # Dynamic SQL can put any name together.
    rf"execute{_GAP}+(?!{_GAP}|function\b|procedure\b)",
)
_OTHER_SCHEMAS = """
    SELECT nspname FROM pg_namespace WHERE nspname NOT IN (%s, 'pg_catalog', 'information_schema')
"""
# Above the bits that stand for no table of the script's, however many tables it has.
_FIRST_BIT = JOB_TABLE << 8


class Catalog(Footprints):
    def __init__(self, connection: Connection[Any], schemas: Sequence[str]) -> None:
        super().__init__()
        self._connection, self._schemas = connection, schemas
        self._learn(ignoring=())

    def add_strategy(self, tables: Iterable[str]) -> None:
        """Learn what a strategy has installed. The bundled queues each count as one table."""
        self._learn(ignoring=JOB_TABLE_PREFIXES)
        for table in self._bits.keys() & tables:
            self._bits[table] |= JOB_TABLE

    def _learn(self, ignoring: tuple[str, ...]) -> None:
        self._cache.clear()
        query = files(__package__).joinpath("catalog.sql").read_text("utf-8")
        for fact, name, detail in self._connection.execute(query, {"schemas": self._schemas}):
            if name.startswith(ignoring):
                continue
            if fact == "table":
                self._bits.setdefault(name, _FIRST_BIT << len(self._bits))
            elif fact == "foreign key":
                self._neighbours.add((name, detail))
            elif fact == "definition":
                self._definitions.setdefault(name, set()).update(names_in(detail))
            else:
                self._facts[fact].add(name)


class Fence:
    """Keeps a script's SQL inside a scratch schema that shares a database with the user's tables.

    It catches mistakes, and is no sandbox. It reads quoted text too, since DO blocks, function
    bodies and arguments such as setval('public.orders_id_seq', 1) are quoted text.
    """

    def __init__(self, other_schemas: Iterable[str]) -> None:
        qualified = (rf'{re.escape(name)}"?{_GAP}*\.' for name in other_schemas)
        pattern = rf"(?<![\w@])(?:{'|'.join([*qualified, *_WAYS_OUT])})"
        self._search = lru_cache(maxsize=512)(re.compile(pattern, re.IGNORECASE | re.DOTALL).search)

    @classmethod
    def around(cls, connection: Connection[Any], schema: str) -> Fence:
        return cls(name for (name,) in connection.execute(_OTHER_SCHEMAS, [schema]))

    def check(self, sql: str) -> None:
        if found := self._search(sql):
            raise ScriptError(
                "racekit is working in a scratch schema of your database, and will not run SQL "
                f"that can reach outside it ({' '.join(found[0].split())}). Use plain table "
                "names, or a role that can create a database, or no --dsn and no RACEKIT_DSN."
            )
