"""The errors that racekit raises on purpose."""


class RacekitError(Exception):
    """Bad usage or input. The message says what is wrong and what to do next."""


class NotPublishedError(RacekitError):
    """The relay could not publish a job. The message says why, so no traceback is shown."""


class OutageError(NotPublishedError):
    """The broker would take no other job either, so the worker pauses before the next."""
