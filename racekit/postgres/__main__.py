"""Exit 0 if a server can be had with no further install. The Makefile asks this.

With --binaries only programs on this machine count, as the tests of the launcher need them.
"""

import os
import sys

from racekit.postgres.binaries import find_embedded, find_installed
from racekit.postgres.container import docker_answers

if __name__ == "__main__":
    any_server_will_do = "--binaries" not in sys.argv
    found = (
        (any_server_will_do and os.environ.get("RACEKIT_DSN"))
        or find_installed()
        or find_embedded()
        or (any_server_will_do and docker_answers())
    )
    sys.exit(0 if found else 1)
