"""What every rig shares. A rig is one library, set up as an application would set it up.

It has `send(value)`, `send_later(value)`, `work(wait)`, and `mock_point`: the owner and name of
what `send` calls. It may have `send_directly(value)`, which goes past the usual call, and
`send_twice(value)`, whose second job the queue declines.
Any of the functions may be a coroutine function.
"""

import os

from racekit.probes import units

REDIS_URL = os.environ["RIG_REDIS_URL"]
CONNINFO = os.environ["RIG_CONNINFO"]
MODE = os.environ["RIG_MODE"]

bodies = []


def body(value):
    unit = units.current()
    bodies.append([value, unit and unit.kind])
    if value == "bad":
        raise ValueError(value)
