"""Holds a scratch on the server that its argument names, until it reads a line."""

import signal
import sys

from racekit.postgres.sources import Source, open_server

# A shell's background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

choice = sys.argv[1]
opened = open_server(choice) if "=" in choice else open_server(source=Source(choice))
with opened as server, server.scratch() as scratch:
    connection = scratch.connect()
    connection.execute("CREATE TABLE held (id int)")
    print(scratch.name, scratch.conninfo, flush=True)
    if input() == "fail":
        raise RuntimeError("the run failed")
