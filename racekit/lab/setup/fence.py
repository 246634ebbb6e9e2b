"""Keeps a script's SQL inside a scratch schema that shares a database with the user's tables.

It catches mistakes, and is no sandbox. It reads quoted text too, since DO blocks, function bodies
and arguments such as setval('public.orders_id_seq', 1) are quoted text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from racekit.lab.scenario import ScriptError

_GAP = r"(?:\s|/\*.*?\*/|--[^\n]*\n)"
_WAYS_OUT = (
    r"search_path",
    rf"(?:set|session|local|create|alter|drop|in|on){_GAP}+schema\b",
    rf"(?:drop|reassign){_GAP}+owned\b",
    rf"(?:alter|drop){_GAP}+(?:database|role|user|extension)\b",
    # Dynamic SQL can put any name together.
    rf"execute{_GAP}+(?!{_GAP}|function\b|procedure\b)",
)


class Fence:
    def __init__(self, other_schemas: Iterable[str]) -> None:
        qualified = (rf'{re.escape(name)}"?{_GAP}*\.' for name in other_schemas)
        pattern = rf"(?<![\w@])(?:{'|'.join([*qualified, *_WAYS_OUT])})"
        self._search = lru_cache(maxsize=512)(re.compile(pattern, re.IGNORECASE | re.DOTALL).search)

    def check(self, sql: str) -> None:
        if found := self._search(sql):
            raise ScriptError(
                "racekit is working in a scratch schema of your database, and will not run SQL "
                f"that can reach outside it ({' '.join(found[0].split())}). Use plain table "
                "names, or a role that can create a database."
            )
