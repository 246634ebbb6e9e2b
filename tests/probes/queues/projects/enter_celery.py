"""Imports the named module of Celery first, and prints which of its probes are attached."""

import sys
from importlib import import_module

from racekit.libraries import QUEUES

for probe in QUEUES:
    probe.keep()
assert "celery" not in sys.modules
import_module(sys.argv[1])
import_module("celery.app.task")
print([probe.attached for probe in QUEUES if probe.library == "Celery"])
