"""Describes what was sent without its content, which may hold secrets."""

from __future__ import annotations

import inspect
from contextlib import AbstractContextManager

from racekit.probes.publications import Publication, in_progress, publishing


def sending(publication: Publication) -> AbstractContextManager[Publication]:
    """For a call that leaves the process, even if a mail backend above it also writes a row."""
    if (outer := in_progress()) and outer.category == "mail":
        outer.stored_by = None
    return publishing(publication)


def requesting(library: str, method: object, host: str) -> AbstractContextManager[Publication]:
    host = host.rpartition("@")[2]
    return sending(Publication(library, f"{method} {host}", category="http"))


def is_in_process(transport: object) -> bool:
    """Test clients keep the ASGI or WSGI application that they call as `app`."""
    # A mock makes up any attribute that it is asked for.
    return inspect.getattr_static(transport, "app", None) is not None
