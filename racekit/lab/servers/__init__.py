"""PostgreSQL with no set-up: find or start a server, and lend out scratch space on it."""

from racekit.lab.servers.scratch import Scratch
from racekit.lab.servers.server import Server
from racekit.lab.servers.sources import NoServerError, Source, open_server

__all__ = ["NoServerError", "Scratch", "Server", "Source", "open_server"]
