"""The errors that racekit raises on purpose."""

from collections.abc import Iterable


class RacekitError(Exception):
    """Bad usage or input. The message says what is wrong and what to do next."""


class NotPublishedError(RacekitError):
    """The relay could not publish a job. The message says why, so no traceback is shown."""


class OutageError(NotPublishedError):
    """The broker would take no other job either, so the worker pauses before the next."""


def unknown(what: str, name: str, known: Iterable[str]) -> RacekitError:
    """The error for a name that is not among the known ones, with the closest as a hint."""
    # Every part of racekit imports this module, and few runs need difflib.
    import difflib

    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return RacekitError(
        f"there is no {what} named {name!r}.{hint} Choose from: {', '.join(names)}."
    )
