"""A test that never ends, and its worker, which holds a connection for as long as it lives."""

import socket
import sys

from racekit.prove.real_worker import real_worker

if sys.argv[1] == "work":
    socket.create_connection(("127.0.0.1", int(sys.argv[2]))).recv(1)
else:
    with real_worker(["lingering", "work", sys.argv[1]], {}, timeout=60):
        sys.stdin.read()
