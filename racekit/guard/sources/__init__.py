"""Finds the enqueue calls in a project's source, importing nothing."""

from racekit.guard.sources.calls import EnqueueCall, enqueue_calls

__all__ = ["EnqueueCall", "enqueue_calls"]
