"""A prefork worker, as if on a host whose clock is some seconds off."""

import socket
import sys
import time

real_time, shift = time.time, float(sys.argv[1])
if shift:
    time.time = lambda: real_time() + shift
    socket.gethostname = lambda: "worker-host"

from receipts.jobs import app  # noqa: E402

quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
app.worker_main(["worker", "--pool=prefork", "--concurrency=2", *quiet])
