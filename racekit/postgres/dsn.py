"""Connection strings: read them and connect, without showing a password or obeying PG*."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from racekit.errors import RacekitError

CONNECT_SECONDS = 5
SECRET_PARAMS = frozenset(
    {"password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"}
)
# These two can only prove who the user is to a server that something else has chosen.
CREDENTIAL_VARIABLES = ("PGPASSWORD", "PGPASSFILE")
MALFORMED = (
    "The connection string is not valid (it is not shown, as it may hold a password). "
    "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for @, %2F for / and "
    "%25 for % in the password."
)


def parse_dsn(dsn: str) -> dict[str, str]:
    try:
        params = {name: str(value) for name, value in conninfo_to_dict(dsn).items()}
    except (psycopg.Error, UnicodeError):
        # libpq's message quotes the text that it could not read.
        raise RacekitError(MALFORMED) from None
    # An unescaped @ or / spills the rest of a password into fields that errors do quote.
    spilled = re.match(r"postgres(ql)?://[^@/]*[@/][^?]*@", dsn)
    if not params or spilled or not re.fullmatch(r"[\d,]*", params.get("port", "")):
        raise RacekitError(MALFORMED)
    return params


def connect(params: Mapping[str, str], **options: Any) -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(make_conninfo("", **params), **options)
    except (psycopg.Error, UnicodeError) as error:
        reason = " ".join(str(error).partition("\n")[0].split())
        for name in SECRET_PARAMS & params.keys():
            if params[name]:
                reason = re.sub(rf"(?<!\w){re.escape(params[name])}(?!\w)", "***", reason)
        raise RacekitError(
            f"Cannot connect to PostgreSQL at {address(params)}: {reason}\n"
            "Check that the server is up and that --dsn or RACEKIT_DSN is right."
        ) from None


def address(params: Mapping[str, str]) -> str:
    host = params.get("host") or params.get("hostaddr") or "the default socket"
    return f"{host}:{params['port']}" if params.get("port") else host


@contextmanager
def libpq_variables_hidden() -> Iterator[list[str]]:
    """Take PG* out of the environment, and yield their names.

    Explicit parameters are not enough: none of them overrides PGSERVICE or PGTZ.
    """
    hidden = {
        name: os.environ.pop(name)
        for name in list(os.environ)
        if name.startswith("PG") and name not in CREDENTIAL_VARIABLES
    }
    try:
        yield sorted(hidden)
    finally:
        os.environ.update(hidden)
