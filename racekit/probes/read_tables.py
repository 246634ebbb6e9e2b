"""Which tables a statement looks for rows in, from its words alone."""

from __future__ import annotations

from functools import lru_cache

from racekit.probes.links import MYSQL
from racekit.probes.sql import words

_BEFORE_TABLES = frozenset({"from", "join", "update"})
_AFTER_TABLES = frozenset(
    """
    select where on using set group having window order limit offset fetch for union intersect
    except returning ;
    """.split()  # noqa: SIM905
)


@lru_cache(maxsize=512)
def tables_read(sql: str, dialect: str) -> tuple[str, ...]:
    """In lower case, without their schemas. An UPDATE or a DELETE looks for rows too."""
    tokens = ["", *words(sql, mysql=dialect == MYSQL), ""]
    tables = []
    # For each open bracket: whether a list of tables is under way.
    listing = [False]
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token == "(":
            listing.append(listing[-1])
        elif token == ")":
            listing = listing[:-1] or [False]
        elif token in _BEFORE_TABLES:
            # Not `FOR UPDATE`, `DO UPDATE`, `KEY UPDATE` or `IS DISTINCT FROM`.
            listing[-1] = before not in ("for", "do", "key", "distinct")
        elif token in _AFTER_TABLES:
            listing[-1] = False
        elif listing[-1] and before != "as" and "." not in (token, after) and token != "as":
            tables.append(token.removeprefix('"').lower())
    return tuple(dict.fromkeys(tables))
