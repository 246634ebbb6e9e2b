"""For a queue that is a table, behind a mock: which connection would have carried the INSERT."""

from __future__ import annotations

from collections.abc import Callable

from racekit.probes.enqueues.wrapping import or_blind_spot
from racekit.probes.links import Link
from racekit.probes.registry import kind_of


def on_django_alias(alias: str) -> Callable[[Link], bool]:
    """For a queue that is a table, behind a mock: which link would have carried the INSERT."""
    return lambda link: link.library == "Django" and link.alias == alias


def on_own_pool(link: Link) -> bool:
    return False


def on_connection(connection: object) -> Callable[[Link], bool]:
    """A connection that no probe knows, such as a mock, is taken to be the caller's own."""

    def would_use(link: Link) -> bool:
        found = _link_of(connection)
        return found is None or link is found or link is found.session

    return would_use


def _link_of(connection: object) -> Link | None:
    with or_blind_spot(f"which transaction a {type(connection).__name__} stores a job in"):
        if kind := kind_of(connection):
            return kind.link_of(connection)
    return None
