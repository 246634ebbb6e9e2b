"""The queue probes, under the name that the guard and the recorder import."""

from racekit.libraries import QUEUES
from racekit.probes.enqueues.read_bytecode import enqueued_by

__all__ = ["QUEUES", "enqueued_by"]
