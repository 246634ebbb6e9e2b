"""One probe for each queue library."""

from racekit.probes.queues.callbacks import enqueued_by
from racekit.probes.registry import Probe

__all__ = ["QUEUES", "enqueued_by"]

QUEUES = (Probe("Celery", "celery.app.base", "queues.celery"),)
