"""The errors that racekit raises on purpose."""


class RacekitError(Exception):
    """Bad usage or input. The message says what is wrong and what to do next."""
