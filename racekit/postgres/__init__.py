"""PostgreSQL with no set-up: find or start a server, and lend out scratch space on it.

The names load on first use. Proofs use this package's other modules without psycopg 3.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from racekit.postgres.scratch import Scratch
    from racekit.postgres.server import Server
    from racekit.postgres.sources import NoServerError, Source, open_server

__all__ = ["NoServerError", "Scratch", "Server", "Source", "open_server"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Scratch": "scratch", "Server": "server"}.get(name, "sources")
    return getattr(import_module(f"{__name__}.{module}"), name)
