"""Says whether a MySQL statement stays inside the connection's database.

On MySQL any statement can name another database, so being connected to a copy is not enough.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import pairwise

_TOKEN = re.compile(
    r"""
    /\*M?!\d* | \*/ | /\*.*?\*/ | (?:\#|--\s)[^\n]*
    | ( '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `(?:[^`]|``)*` | [\w$@]+ | \S )
    """,
    re.VERBOSE | re.DOTALL,
)
_READ_ONLY_SCHEMAS = {"information_schema", "performance_schema"}
_LOCAL_VERBS = {
    *("(", "select", "with", "values", "show", "describe", "desc", "explain", "analyze"),
    *("insert", "replace", "update", "delete", "truncate", "call", "do", "set"),
    *("begin", "start", "commit", "rollback", "savepoint", "release", "lock", "unlock"),
}
_LOCAL_OBJECTS = {"table", "temporary", "index", "unique", "fulltext", "spatial", "view"}
# These write files, run text that cannot be read here, or change the server.
_REACHING_OUT = re.compile(
    r"\binto (outfile|dumpfile)\b|\bexecute immediate\b|\bprepare \S+ from\b"
    r"|(\bset|,) (global|persist|persist_only) \w|(\bset|,) @@(global|persist\w*) \. \w+ :? ?="
    r"|^set (password|default role|statement)\b|^start (?!transaction)|^begin not\b"
    r"|\b(data|index) directory\b|\bengine (= )?(federated|connect|spider|merge|mrg_myisam)\b"
)
_DDL = ("create", "alter", "drop", "rename")
_SERVER_WIDE = re.compile(
    r"\b(create|alter|drop|rename) (or replace )?(database|schema|user|role|event|server)\b"
    r"|(^|; |\b(begin|then|else|do) )(grant|revoke|kill|flush|shutdown|install) "
)


def way_out(sql: str, schemas: Collection[str]) -> str | None:
    """What in the SQL would reach one of the other `schemas`, or the server itself."""
    tokens = _tokens(sql)
    start = 0
    for end in [*(index for index, token in enumerate(tokens) if token == ";"), len(tokens)]:
        verb, subject, *_ = [*tokens[start:end], "", ""]
        is_local = verb in _LOCAL_VERBS or (verb in _DDL and subject in _LOCAL_OBJECTS)
        if verb and not is_local:
            return f"runs {verb.upper()} {subject.upper() if verb in _DDL else ''}".strip()
        # SQLAlchemy asks like this whether a table exists.
        only_looks = verb == "show" or (verb == "describe" and tokens[start + 2 : end - 1] == ["."])
        if not only_looks and (found := _way_out(tokens[start:end], schemas)):
            return found
        start = end + 1
    return None


def way_out_of_definition(sql: str, schemas: Collection[str]) -> str | None:
    """The same for the definition of a table, view, trigger or routine."""
    return _way_out(_tokens(sql), schemas)


def _way_out(tokens: list[str], schemas: Collection[str]) -> str | None:
    for token, following in pairwise(tokens):
        name = token.strip('`"').replace("``", "`")
        if following == "." and name in schemas and name not in _READ_ONLY_SCHEMAS:
            return f"names the database {name}"
    text = " ".join("?" if token[0] in "'\"`" else token for token in tokens)
    found = _REACHING_OUT.search(text) or _SERVER_WIDE.search(text)
    return f"runs {found[0].strip(' ,;').upper()}" if found else None


def _tokens(sql: str) -> list[str]:
    return [token.lower() for token in _TOKEN.findall(sql) if token]
